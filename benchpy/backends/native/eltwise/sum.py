"""Plans sum.c."""

from benchpy.backends.native.common.kernels import Structs, kernels_for, task_size
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.multi_input import leading_tag
from benchpy.drivers.sum import Sum
from benchpy.numerics.expectation import Tensors


def prepare(problem: Sum, _: Tensors, context: Context) -> Plan:
    kernels, program = kernels_for(context.isa), Program(problem, context)
    layout = program.layout("dst", leading_tag([program.specs[n] for n in problem.source_names]))
    addends = [
        {"source": program.source(name, layout), "scale": scale}
        for name, scale in zip(problem.source_names, problem.scales, strict=True)
    ]
    fields = {
        "threads": context.threads,
        "count": layout.size,
        "task_size": task_size(layout.size, context.threads),
        "addend_count": len(addends),
        "addends": Structs("Addend", addends),
        "out": program.target("dst", layout),
    }
    return program.plan(f"{context.isa}:flat", kernels.bind("sum_run", fields))
