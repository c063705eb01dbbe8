"""The error of one f32 operation on two operands, each of which may have been scaled first."""

import numpy as np

from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, flushable
from benchpy.numerics.expectation import Expectation
from benchpy.numerics.statistics import Bounded
from benchpy.reference import binary as reference
from benchpy.tensors.dtypes import Array, largest_finite

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def scaled(source: Array, scale: Array | None) -> Bounded:
    """An operand with its error: two roundings, unless it is exact in f32 at each step.

    The first is an s32's conversion, or that of a product of both scales. A denormal may be
    flushed to zero.
    """
    factor = 1.0 if scale is None else float(scale.item())
    values = source * np.float64(factor)
    is_exact = ~np.isfinite(values) | (_fits_f32(values) & _fits_f32(source))
    error = np.where(is_exact, flushable(source, 0) * abs(factor), 2 * UNIT_ROUNDOFF * abs(values))
    return values, flushable(values, error)


def selected(condition: Array, first: Bounded, second: Bounded) -> Expectation:
    values, bound = (reference.select(condition, a, b) for a, b in zip(first, second, strict=True))
    return Expectation("dst", values, bound)


def of_result(values: Array, algorithm: str, first: Bounded, second: Bounded) -> Expectation:
    """`values` are the exact results of the operation."""
    (a, a_error), (b, b_error) = first, second
    if algorithm in COMPARISONS:  # Within the errors, either answer is right.
        is_open = (a_error + b_error > 0) & (np.abs(a - b) <= a_error + b_error)
        return Expectation("dst", np.where(is_open, 0.5, values), np.where(is_open, 0.5, 0))
    sizes, is_open = np.abs(values), np.zeros(values.shape, bool)
    error = a_error + b_error + np.zeros(values.shape)
    if algorithm == "mul":
        error = np.where(error > 0, a_error * np.abs(b) + b_error * np.abs(a), 0)
    elif algorithm == "div":
        error = np.where(error > 0, (a_error + b_error * sizes) / (np.abs(b) - b_error), 0)
        # A division may be a reciprocal and a product, which round twice unless b is a power of 2.
        error += np.where(np.abs(np.frexp(b)[0]) == 0.5, 0, 2 * UNIT_ROUNDOFF * sizes)
        is_open |= (b != 0) & (np.abs(b) < SMALLEST_NORMAL + b_error)
        is_open |= (b == 0) & (a != 0) & (np.abs(a) <= a_error)  # A flushed dividend makes 0 / 0.
    if algorithm not in ("min", "max"):
        error += np.where((error == 0) & _fits_f32(values), 0, UNIT_ROUNDOFF * sizes)
    # A flushed operand makes NaN of an infinite product.
    is_open |= np.isinf(values) & np.isinf(a * b) & (a_error + b_error > 0) & (algorithm == "mul")
    may_overflow = sizes + error > largest_finite("f32")
    values = np.where(sizes - error > 2.0**128, values * np.inf, values)
    bound = np.where(np.isfinite(values), flushable(values, error), 0)
    return Expectation("dst", values, bound, may_be_non_finite=may_overflow).open_at(is_open)


def _fits_f32(values: Array) -> Array:
    return np.asarray(values == values.astype(np.float32))
