"""Matrix products: a batch, or a product for each expert."""

from math import prod

from benchpy.backends.native.matmul.experts import ExpertsPlanner
from benchpy.backends.native.matmul.planner import Planner
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.matmul import Matmul
from benchpy.numerics.expectation import Tensors


def prepare(problem: Matmul, _: Tensors, context: Context) -> Plan:
    planner = (ExpertsPlanner if problem.groups else Planner)(problem, context)
    if not prod(problem.shape.dst):
        context.tensor("dst")
        return planner.program.plan(f"{context.isa}:empty")
    return planner.plan()
