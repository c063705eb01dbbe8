"""Plans eltwise.c."""

from benchpy.backends.native.common.kernels import kernels_for, outgrows_caches, task_size
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.drivers.eltwise import Eltwise
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.layout import Layout


def prepare(problem: Eltwise, _: Tensors, context: Context) -> Plan:
    kernels, program = kernels_for(context.isa), Program(problem, context)
    backward = problem.dir == "BWD_D"
    name = problem.alg if backward else problem.alg.removesuffix("_dst")
    count = Layout.from_tag(problem.tag, problem.shape.dims).size
    fields = {
        "threads": context.threads,
        "function": kernels.lib.eltwise_find(name.encode(), backward),
        # In place, the output is already in cache, so non-temporal stores gain nothing.
        "streams": outgrows_caches(bytes_moved(problem)) and not problem.inplace,
        "alpha": problem.alpha,
        "beta": problem.beta,
        "count": count,
        "task_size": task_size(count, context.threads),
        "in": program.data(problem.data_name, problem.tag),
        "diff_dst": program.data("diff_dst", problem.tag),
        "out": program.data("diff_src" if backward else "dst", problem.tag, dirties_padding=True),
    }
    return program.plan(f"{context.isa}:flat", kernels.bind("eltwise_run", fields))
