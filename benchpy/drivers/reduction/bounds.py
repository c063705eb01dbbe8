"""The result of each reduction, with the error that any order of f32 operations may leave."""

import numpy as np

from benchpy.drivers.base.reduced_lines import ReducedLines
from benchpy.numerics import drift
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, conversion_error, flushable
from benchpy.numerics.eltwise_bounds import CALL
from benchpy.numerics.expectation import Expectation
from benchpy.reference import reduction as reference
from benchpy.tensors.dtypes import Array

# A mean is a product with a rounded reciprocal, perhaps once for each of two stages.
_MEAN_ROUNDINGS = 4
# A partial result within these powers of two neither overflows nor loses bits.
_SAFE_EXPONENT = 125


def of_plain(
    algorithm: str, src: Array, lines: ReducedLines, exact: bool, has_integers: bool
) -> Expectation:
    values = reference.forward(algorithm, src, lines.axes)
    if algorithm in ("max", "min"):
        return Expectation(
            "dst", values, flushable(values, np.nan_to_num(conversion_error(values)))
        )
    if algorithm == "mul":
        return _of_product(values, src, lines, has_integers)
    divisor = lines.length if algorithm == "mean" else 1
    magnitudes = reference.forward("sum", np.abs(src), lines.axes)
    terms = np.count_nonzero(src, lines.axes, keepdims=True)
    error = drift.of_any_sum(values * divisor, magnitudes, terms, int(has_integers))
    error += SMALLEST_NORMAL * terms * divisor
    is_exact = (exact or has_integers) & (magnitudes < 2**24)
    if algorithm == "sum":
        return Expectation("dst", values, np.where(is_exact, 0, error))
    # A kernel may divide each term first, or keep a running mean. On exact data that has the usual
    # errors, but they stay far below a quarter of a term.
    error = (error + UNIT_ROUNDOFF * magnitudes) / divisor
    error = np.where(is_exact, np.minimum(error, 0.25 / divisor), error)
    return Expectation("dst", values, error + _MEAN_ROUNDINGS * UNIT_ROUNDOFF * np.abs(values))


def _of_product(values: Array, src: Array, lines: ReducedLines, has_integers: bool) -> Expectation:
    """Each factor other than ±1 rounds once. In some order, large or small factors come first."""
    sizes = np.abs(src, dtype=np.float64)
    roundings = np.count_nonzero(sizes != 1, lines.axes, keepdims=True) * (1 + has_integers)
    exponents = np.log2(np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1))
    reach = (
        reference.forward("sum", np.maximum(x, 0), lines.axes) for x in (exponents, -exponents)
    )
    bound = np.where(has_integers & (np.abs(values) < 2**24), 0, UNIT_ROUNDOFF * np.abs(values))
    found = Expectation("dst", values, bound * roundings)
    return found.open_at(np.maximum(*reach) > _SAFE_EXPONENT)


def of_norm(
    algorithm: str, src: Array, lines: ReducedLines, p: float, eps: float, exact: bool
) -> Expectation:
    """A power may be exp(p * log |x|), which errs by a call's roundings and by its argument's."""
    powers = np.abs(src, dtype=np.float64) ** p
    total = reference.forward("sum", powers, lines.axes)
    own = p - 1 if p in (1, 2) else CALL + 2 * _size_of_log(powers)
    error = UNIT_ROUNDOFF * reference.forward("sum", own * powers, lines.axes)
    if not (exact and p in (1, 2)):
        error += UNIT_ROUNDOFF * total * drift.roundings(lines.of(powers)).reshape(total.shape)
    error += SMALLEST_NORMAL * lines.length + UNIT_ROUNDOFF * (total + abs(eps))
    values = reference.forward(algorithm, src, lines.axes, p, eps)
    low, high = (
        reference.norm(algorithm, x.clip(0), p, eps) for x in (total - error, total + error)
    )
    bound = np.maximum(high - values, values - low)
    if "power_p" not in algorithm and p != 1:
        bound += UNIT_ROUNDOFF * values * (2 if p == 2 else CALL + 3 * _size_of_log(values))
    may_overflow = np.isfinite(total) & (total > 2.0**_SAFE_EXPONENT)
    return Expectation("dst", values, bound).open_at(may_overflow | (np.isnan(low) & (total > -1)))


def _size_of_log(values: Array) -> Array:
    return np.asarray(np.abs(np.log(np.where(values > 0, values, 1))))
