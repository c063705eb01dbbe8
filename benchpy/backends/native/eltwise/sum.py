"""Plans sum.c."""

from benchpy.backends.native.common.kernels import Structs, kernels_for, outgrows_caches, task_size
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.multi_input import leading_tag
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.drivers.sum import Sum
from benchpy.numerics.expectation import Tensors


def prepare(problem: Sum, _: Tensors, context: Context) -> Plan:
    kernels, program = kernels_for(context.isa), Program(problem, context)
    specs, tag = program.specs, leading_tag([program.specs[n] for n in problem.source_names])
    layout = program.layout("dst", tag)
    sources = [
        {
            "data": program.buffer(name, layout),
            "type": kernels.type_of(specs[name].dtype),
            "scale": scale,
        }
        for name, scale in zip(problem.source_names, problem.scales, strict=True)
    ]
    rounds_in_epilogue = problem.attributes.rounds_down
    fields = {
        "threads": context.threads,
        # In place, the output is already in cache, so non-temporal stores gain nothing.
        "streams": outgrows_caches(bytes_moved(problem)) and not problem.inplace,
        "count": layout.size,
        "task_size": task_size(layout.size, context.threads),
        "source_count": len(sources),
        "sources": Structs("Addend", sources),
        "out": program.data("dst", tag) if rounds_in_epilogue else program.buffer("dst", layout),
        "type": kernels.type_of("f32" if rounds_in_epilogue else specs["dst"].dtype),
    }
    return program.plan(f"{context.isa}:flat", kernels.bind("sum_run", fields))
