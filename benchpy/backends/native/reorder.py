"""The reorder primitive is the copy that the other kernels use to change layouts."""

from benchpy.backends.native import copies
from benchpy.backends.native.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.data import Tensors
from benchpy.drivers.reorder import Reorder


def prepare(problem: Reorder, _: Tensors, context: Context) -> Plan:
    operands = {name: context.tensor(name).logical() for name in problem.operands}
    arithmetic = copies.Arithmetic(operands, problem.sum)
    calls = copies.copy(context.tensor("src"), context.tensor("dst"), context, arithmetic)
    return Program(problem, context).plan(f"{context.isa}:pieces", *calls)
