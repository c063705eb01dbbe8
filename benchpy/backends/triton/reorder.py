"""Reorder is the copy that the other kernels use to change layouts."""

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.triton import copies
from benchpy.backends.triton.program import Program
from benchpy.drivers.reorder import Reorder
from benchpy.numerics.expectation import Tensors


def prepare(problem: Reorder, _: Tensors, context: Context) -> Plan:
    program = Program(problem, context, has_epilogue=True)
    names = ("src_scales", "dst_scales")
    scales = [program.placed(name) if name in problem.operands else None for name in names]
    launches = copies.copy(program.placed("src"), program.placed("dst"), scales, problem.sum)
    return program.plan("tiles", *launches)
