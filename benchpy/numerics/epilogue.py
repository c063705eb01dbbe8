"""What follows a primitive's own math: scales, post-ops and the store into the output's type.

A kernel's value must lie in an interval: the reference plus or minus its bound. Each step is
applied to both ends of the interval, and widens it by its own roundings. The store rounds both
ends, so two results are allowed only for a value near a tie.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchpy.grammar.attributes import ELTWISE_ALGORITHMS, Attributes
from benchpy.numerics import eltwise_bounds
from benchpy.numerics.bounds import (
    SMALLEST_NORMAL,
    UNIT_ROUNDOFF,
    as_f32,
    conversion_error,
    flushable,
    is_short,
)
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.operands import condition_name, post_op_name
from benchpy.numerics.precision import narrowed
from benchpy.reference import post_ops as reference
from benchpy.reference.reorder import store
from benchpy.tensors.dtypes import (
    FLOAT8_TYPES,
    Array,
    exact_type,
    is_integer,
    is_packed,
    largest_finite,
    numpy_type,
)

# The roundings in each binary step. A division may be a reciprocal and a product. The steps that
# are not listed only select or compare.
_ROUNDINGS = {"add": 1, "sub": 1, "mul": 1, "prelu": 1, "div": 2}
# The roundings in a sum post-op's term: the old dst's conversion, a subtraction and a product.
_SUM_ROUNDINGS = 3
# These overflow to NaN.
_WITHOUT_INFINITY = ("f8_e4m3", "e8m0")


class Step(NamedTuple):
    """An eltwise or binary algorithm, prelu or sum. A sum adds alpha * (old dst - beta)."""

    kind: str
    operand: str = ""
    alpha: float = 0.0
    beta: float = 0.0
    # The type that a sum reads the old dst as.
    dtype: str = ""
    # If set, the operand is a list of values along this axis of dst, whatever its own shape.
    axis: int | None = None
    # A select keeps the value where this tensor is not zero, and takes the operand elsewhere.
    condition: str = ""

    def operand_shape(self, rank: int) -> tuple[int, ...]:
        """Return the shape in which an operand along `axis` broadcasts against dst."""
        return tuple(-1 if dim == self.axis else 1 for dim in range(rank))


def post_op_steps(attributes: Attributes, dst_type: str) -> list[Step]:
    steps = []
    for number, (kind, fields, _) in enumerate(attributes.post_ops):
        if kind == "sum":
            dtype = dst_type if fields[2] == "undef" else fields[2]
            steps.append(Step(kind, "dst", as_f32(fields[0]), fields[1], dtype))
        elif kind in ELTWISE_ALGORITHMS:
            alpha, beta = map(as_f32, fields)
            steps.append(Step(kind.removesuffix("_dst"), "", alpha, beta))
        else:
            condition = condition_name(number) if kind == "select" else ""
            steps.append(Step(kind, post_op_name(number), condition=condition))
    return steps


def after(
    steps: Sequence[Step], piece: Expectation, inputs: Tensors, roundoff: float = 0
) -> Expectation:
    """Apply the steps to an expectation's values, and propagate its bound through them.

    With the `roundoff` of a narrow type, each step may work in that type.
    """
    values, bound = piece.values, np.asarray(piece.bound)
    is_unconstrained = _is_unknown(piece)
    for step in steps:
        if (step.kind, step.alpha) == ("relu", 0) and np.isfinite(values.sum() + bound.sum()):
            values, bound = _after_relu(values, bound)
            continue
        operand = _operand(step, piece, inputs)
        if step.condition:
            keeps = inputs[step.condition][piece.region] != 0
            values = np.where(keeps, values, operand)
            bound = np.where(keeps, bound, conversion_error(operand))
            is_unconstrained = is_unconstrained & keeps
            continue
        if step.operand and step.kind not in (*_ROUNDINGS, "sum"):
            is_unconstrained = is_unconstrained | np.isnan(values)
        centre = _apply(step, values, operand)
        error = np.where(_is_exact(step, values, bound, centre, operand), 0, centre.bound)
        if roundoff:
            centre = narrowed(centre, centre.bound, roundoff)
            error = np.asarray(centre.bound)
        is_unconstrained = is_unconstrained | _is_unknown(centre)
        for sign in (-1, 1) if bound.any() else ():
            end = _apply(step, values + sign * bound, operand)
            end = narrowed(end, end.bound, roundoff) if roundoff else end
            same = (end.values == centre.values) | (np.isnan(end.values) & np.isnan(centre.values))
            distance = np.where(same, 0, np.abs(end.values - centre.values))
            error = np.where(bound > 0, np.maximum(error, distance + end.bound), error)
        if step.kind in ("eq", "ne"):
            error = np.where((bound > 0) & (np.abs(values - operand) <= bound), 1, error)
        if step.kind == "pow" and step.beta < 0:  # The interval may contain the pole at 0.
            is_unconstrained = is_unconstrained | ((bound > 0) & (np.abs(values) <= bound))
        is_unconstrained = is_unconstrained | ~np.isfinite(error)
        values, bound = centre.values, np.where(is_unconstrained, 0, error)
    return piece._replace(values=values, bound=bound, may_be_non_finite=False).open_at(
        is_unconstrained
    )


def stored(piece: Expectation, dtype: str, rounds_down: bool = False) -> Expectation:
    """Return the values allowed in a tensor of this type, for a kernel that rounds once."""
    if dtype == "f32":
        return piece
    if dtype != "e8m0":  # That drops the sign and the fraction, by design.
        piece = piece._replace(before_store=piece)
    reach = np.where(np.isfinite(piece.values), piece.bound, 0)
    ends = piece.values - reach, piece.values + reach
    low = store(ends[0], exact_type(dtype), rounds_down)
    high = store(ends[1], exact_type(dtype), rounds_down) if reach.any() else low
    if dtype in _WITHOUT_INFINITY or dtype in FLOAT8_TYPES:
        low, high = _narrow_ends(dtype, ends, low, high)
    if dtype == "s32":  # A kernel need not convert through f32, which holds only 24 bits of an s32.
        whole = [(np.floor if rounds_down else np.rint)(x).clip(-(2**31), 2**31 - 1) for x in ends]
        low, high = np.minimum(low, whole[0]), np.maximum(high, whole[1])
    if is_integer(dtype) or is_packed(dtype):  # These have no NaN, so any result is allowed there.
        is_unconstrained = np.isnan(low) | np.isnan(high) | piece.may_be_non_finite
        return piece._replace(values=(low + high) / 2, bound=(high - low) / 2).open_at(
            is_unconstrained
        )
    may_overflow = (low < high) & (np.isinf(low) | np.isinf(high))
    limit = largest_finite(dtype)
    low, high = (np.where(may_overflow, each.clip(-limit, limit), each) for each in (low, high))
    middle = (low + high) / 2
    return piece._replace(
        values=np.where(np.isinf(middle), np.nan, middle) if dtype in _WITHOUT_INFINITY else middle,
        bound=np.where(low < high, (high - low) / 2, 0),
        may_be_non_finite=may_overflow | piece.may_be_non_finite,
    )


def _narrow_ends(dtype: str, ends: tuple[Array, Array], low: Array, high: Array) -> list[Array]:
    """The lowest and the highest result in an 8-bit float, with an infinity for an overflow."""
    if dtype == "e8m0":  # It drops the sign.
        has_zero = (ends[0] < 0) & (ends[1] > 0)
        low, high = (np.where(np.isnan(each), np.inf, each) for each in (low, high))
        return [np.where(has_zero, 2.0**-127, np.minimum(low, high)), np.maximum(low, high)]
    found = []
    for end, direct, outer in zip(ends, (low, high), (np.minimum, np.maximum), strict=True):
        # Processors convert to f8 from f16, so a kernel may round twice.
        twice = store(store(end, np.float16), exact_type(dtype))
        found.append(outer(*(np.where(np.isnan(x), end * np.inf, x) for x in (direct, twice))))
    return found


def _after_relu(values: Array, bound: Array) -> tuple[Array, Array]:
    """A relu on finite values, several times as fast as the general path. It adds no rounding."""
    clipped = np.maximum(values, 0)
    return clipped, flushable(clipped, np.maximum(np.minimum(values, 0) + bound, 0))


def _is_unknown(piece: Expectation) -> Array:
    """Mark the elements that may be either infinity. A later step could make them any value."""
    return np.asarray(piece.may_be_non_finite & ~np.isnan(piece.values) | np.isinf(piece.bound))


def _operand(step: Step, piece: Expectation, inputs: Tensors) -> Array:
    if not step.operand:
        return np.zeros(())
    operand = inputs[step.operand]
    if operand.size == 1:
        operand = operand.reshape([1] * piece.values.ndim)
    elif step.axis is not None:
        operand = operand.reshape(step.operand_shape(piece.values.ndim))
    operand = operand[piece.region] if operand.shape[piece.axis] > 1 else operand
    return (operand.view(numpy_type(step.dtype)) if step.dtype else operand).astype(np.float64)


def _apply(step: Step, values: Array, operand: Array) -> Expectation:
    """Apply one step to exact values. The bound is the error of the step's own roundings."""
    if not step.operand:
        found = eltwise_bounds.forward(step.kind, values, step.alpha, step.beta)
        return found._replace(bound=np.where(np.isfinite(found.values), found.bound, 0))
    if step.kind == "sum":
        result = values + step.alpha * (operand - step.beta)
        term = abs(step.alpha) * (np.abs(operand) + abs(step.beta))
        roundings = np.abs(result) + _SUM_ROUNDINGS * term
    else:
        result = reference.binary(step.kind, values, operand)
        roundings = _ROUNDINGS.get(step.kind, 0) * np.abs(result)
        if step.kind in ("add", "sub", "min", "max"):  # An s32 operand is rounded to f32 first.
            roundings = roundings + conversion_error(operand) / UNIT_ROUNDOFF
    single = result.astype(np.float32)
    error = np.where(np.isfinite(single), UNIT_ROUNDOFF * roundings + SMALLEST_NORMAL, 0)
    return Expectation("dst", np.where(np.isinf(single), single, result), error)


def _is_exact(step: Step, values: Array, bound: Array, found: Expectation, operand: Array) -> Array:
    """Mark where no order of operations rounds, so that every kernel sees the same ties."""
    is_plain = step.operand or step.kind in ("relu", "linear")
    if not is_plain or bound.all():
        return np.asarray(False)
    numbers = (values, found.values, operand, np.asarray(step.alpha), np.asarray(step.beta))
    is_exact = bound == 0
    for each in (*numbers, 1 / operand) if step.kind == "div" else numbers:
        is_exact = is_exact & is_short(each)
    return np.asarray(is_exact)
