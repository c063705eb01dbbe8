"""Plans eltwise.c."""

from benchpy.backends.native.common.kernels import kernels_for, task_size
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.eltwise import Eltwise
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.layout import Layout


def prepare(problem: Eltwise, _: Tensors, context: Context) -> Plan:
    kernels, program = kernels_for(context.isa), Program(problem, context)
    backward = problem.dir == "BWD_D"
    name = problem.alg if backward else problem.alg.removesuffix("_dst")
    layout = Layout.from_tag(problem.tag, problem.shape.dims)
    fields = {
        "threads": context.threads,
        "function": kernels.lib.eltwise_find(name.encode(), backward),
        "alpha": problem.alpha,
        "beta": problem.beta,
        "count": layout.size,
        "task_size": task_size(layout.size, context.threads),
        "in": program.source(problem.data_name, layout),
        "diff_dst": program.source("diff_dst", layout),
        "out": program.target("diff_src" if backward else "dst", layout, dirties_padding=True),
    }
    return program.plan(f"{context.isa}:flat", kernels.bind("eltwise_run", fields))
