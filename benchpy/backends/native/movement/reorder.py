"""The reorder primitive is the copy that the other kernels use to change layouts."""

from math import prod

import numpy as np

from benchpy.backends.native.common import copies, totals
from benchpy.backends.native.common.kernels import Call
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan, Tensor
from benchpy.drivers.reorder import COMPENSATION_FACTORS, Reorder
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags
from benchpy.tensors.layout import Layout

# Up to this many s8 values add up exactly in f32.
_LONGEST_EXACT_SUM = 1 << 17


def prepare(problem: Reorder, _: Tensors, context: Context) -> Plan:
    program = Program(problem, context)
    operands = program.dequantizing(**{name: name for name in problem.operands}).operands
    arithmetic = copies.Arithmetic(operands, problem.sum, problem.attributes.rounds_down)
    calls = copies.copy(context.tensor("src"), context.tensor("dst"), context, arithmetic)
    for name, summed in problem.compensations.items():
        calls += _compensation(program, name, summed)
    return program.plan(f"{context.isa}:pieces", *calls)


def _compensation(program: Program, name: str, summed: tuple[int, ...]) -> list[Call]:
    """Sum a compensation as the column sums of a copy of dst, with the summed axes outermost."""
    context, dims = program.context, program.specs["dst"].shape
    rows, kept = prod(dims[dim] for dim in summed), program.layout(name, "abx")
    if rows > _LONGEST_EXACT_SUM:
        raise Unsupported(f"Case not supported: --oflag over more than {_LONGEST_EXACT_SUM} values")
    others = set(range(len(dims))) - set(summed)
    layout = Layout.from_tag(tags.plain_with_last(others, len(dims)), dims)
    matrix, sums = copies.scratch_tensor(layout, context), program.floats(kept.size)
    factor = copies.Arithmetic({"src_scales": np.array(COMPENSATION_FACTORS[name], np.float32)})
    return [
        *copies.copy(context.tensor("dst"), matrix, context),
        totals.column_sums(program, {"data": matrix.data}, rows, sums),
        *copies.copy(Tensor(kept, sums), context.tensor(name), context, factor),
    ]
