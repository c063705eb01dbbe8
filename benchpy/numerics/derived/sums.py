"""The own error of sums, of sums of products and of products, in any order of their terms."""

from math import prod, sqrt
from typing import Any

import numpy as np

from benchpy.numerics.bounds import OPERAND_ERRORS, UNIT_ROUNDOFF
from benchpy.numerics.derived import formats
from benchpy.numerics.derived.blocks import blockwise
from benchpy.numerics.derived.estimate import Estimate, Origin
from benchpy.numerics.derived.functions import EXP, SUM, SUM_OF_EXP
from benchpy.numerics.derived.noise import DEVIATIONS, FLUSH, ROUNDING
from benchpy.numerics.derived.rules import is_small_and_whole
from benchpy.numerics.derived.trace import Operation, Trace
from benchpy.numerics.tensor_cores import TensorCores
from benchpy.tensors.dtypes import Array

# In a shorter sum, even roundings that all go the same way stay within the usual bound.
_LONG_SUM = 64
# Eager code adds this few terms one tensor at a time, as where pooling windows overlap.
_SHORT_SUM = 16
_SAMPLED_TERMS, _COMPARED_TERMS = 4096, 512
# A larger shift is a mask's.
_LARGEST_SHIFT = 2.0**16
# The low bits of products of 16-bit values are not random: an odd square is 1 modulo 8. So each
# addition may be biased by this share of the sum.
_NARROW_BIAS = UNIT_ROUNDOFF / 4


def linear(
    trace: Trace, operation: Operation, terms: int, axes: tuple[int, ...] | None = None
) -> Estimate:
    """Sums of up to so many terms, with weights that are not negative. The floats among the
    operands are the terms, and the integers are indices. A plain reduction gives its `axes`.

    In the worst order, one long chain, the roundings have a deviation of u S / 3 for terms of mixed
    signs whose magnitudes add up to S, and of u sqrt(K) |sum| / 3 for K terms of one sign. A
    cancellation can make the first u S / 2.
    """
    (y,) = trace.evaluate(operation)
    summed = [each for each in operation.operands if each.is_float]
    trace.operations += sum(each.values.size for each in summed)
    if not (trace.is_noisy and y.is_float and y.values.size):
        return y
    if all(map(is_small_and_whole, (*summed, y))):
        y.contents.origin = Origin(SUM)
        return y
    share, drift = UNIT_ROUNDOFF / 2 * min(1, terms / 4), sqrt(terms) / 3
    if terms >= _LONG_SUM and summed:  # Equal terms round the same way each time.
        run = min(terms, max(_run_length(each.values) for each in summed))
        share += UNIT_ROUNDOFF * (run - 1) / 2 / DEVIATIONS
        if any(_is_constant(each.values, terms) for each in summed):
            drift += terms / 2 / DEVIATIONS
        elif not y.contents.narrow:
            drift += max(_drift_of_repeats(each.values, terms, axes) for each in summed)
    if terms <= _SHORT_SUM and (narrow := trace.storage_type(y)):
        share += sqrt(formats.format_of(narrow).relative_variance)
    sizes = [_magnitudes(x.values) if x.is_float else x.values for x in operation.operands]
    magnitude = np.abs(operation.function(*sizes)[0])
    deviation = share * magnitude + UNIT_ROUNDOFF * drift * np.abs(y.values)
    if axes is not None and terms >= _LONG_SUM and summed and summed[0].values.dtype.kind == "f":
        deviation = deviation + _bias(y, summed[0].values, axes) / DEVIATIONS
    variance = np.square(deviation) + terms * FLUSH * (magnitude != 0)
    origin = operation.operands[0].contents.origin
    is_of_exp = axes is not None and origin.kind == EXP
    if is_of_exp and origin.shift is not None and origin.shift.size == y.values.size:
        # A kernel may keep the shift and the sum's log as one number, rounded at the shift's size.
        shift = np.minimum(np.abs(origin.shift.reshape(y.values.shape)), _LARGEST_SHIFT)
        variance = variance + 2 * ROUNDING * np.square(shift * np.abs(y.values))
    trace.allow(y, variance)
    y.contents.origin = Origin(SUM_OF_EXP if is_of_exp else SUM, terms)
    return y


def bilinear(trace: Trace, operation: Operation, terms: int, chain: int = 0) -> Estimate:
    """Sums of up to so many products of two operands: a matrix product or a convolution.

    A kernel may merge earlier sums with this one, into a `chain` of more terms.

    The k-th of K partial sums has a random part, whose variance is k/K of the terms' squares, and
    a drift of k/K of the result. Each is rounded once. So is each product, and each operand if a
    kernel folds a scale into it.
    """
    (y,) = trace.evaluate(operation)
    trace.operations += 2 * terms * y.values.size
    trace.longest_product = max(trace.longest_product, terms)
    if not (trace.is_noisy and y.is_float and y.values.size):
        return y
    terms, narrow, fpmath = max(terms, chain), y.contents.narrow, trace.precision.fpmath
    (squares,) = operation.function(*(_squares(each) for each in operation.operands))
    # Cutting an operand errs in one direction, by half of its limit on average.
    cut = OPERAND_ERRORS[fpmath] / 2
    of_terms, of_result = ROUNDING * (terms / 2 + 2) + 2 * cut**2, ROUNDING * (1 + terms / 3)
    of_result += 2 * cut**2
    underflow = terms * FLUSH
    if kept_as := trace.storage_type(y):  # The products may be a tensor too.
        rounding = formats.format_of(kept_as)
        wide = [x for x in operation.operands if not (x.contents.narrow or x.dtype == kept_as)]
        of_terms += rounding.relative_variance * (1 / 2 + len(wide))
        underflow += terms * rounding.relative_variance * rounding.smallest_normal**2
    is_tiny = any(formats.is_tiny_float(each.dtype) for each in operation.operands)
    on_tensor_cores = trace.precision.on_gpu and (narrow or is_tiny or fpmath != "strict")

    repeats = 0.0
    if terms >= _LONG_SUM and not narrow:
        repeats = min(_drift_of_repeats(each.values, terms) for each in operation.operands)

    def variance(y: Array, squares: Array) -> Any:
        result = np.square(y)
        found = of_terms * squares + of_result * result + underflow * (squares != 0)
        if terms >= _LONG_SUM:  # Terms that are all alike round the same way each time.
            coherence = result / (squares + FLUSH)
            found += (
                _are_alike(coherence, terms)
                * (UNIT_ROUNDOFF * terms / 2 / DEVIATIONS) ** 2
                * result
            )
            if repeats:
                found += np.square(coherence / terms * repeats * UNIT_ROUNDOFF) * result
            if narrow:
                found += np.square(coherence * _NARROW_BIAS / DEVIATIONS) * result
        if on_tensor_cores:
            # By Cauchy and Schwarz, the terms' magnitudes add up to at most this.
            magnitudes = np.sqrt(terms * squares)
            found += np.square(TensorCores().bound(y, magnitudes, terms) / DEVIATIONS)
        return found

    trace.allow(y, blockwise(variance, y.values, squares))
    y.contents.origin = Origin(SUM, terms)
    return y


def product(trace: Trace, operation: Operation, terms: int) -> Estimate:
    """A product of so many factors, each of which adds a rounding."""
    (y,) = trace.evaluate(operation)
    trace.operations += operation.operands[0].values.size
    if trace.is_noisy and y.is_float:
        relative = terms * UNIT_ROUNDOFF**2
        if narrow := trace.storage_type(y):
            relative += terms * formats.format_of(narrow).relative_variance
        trace.allow(y, relative * np.square(np.abs(y.values)) + FLUSH * (y.values != 0))
    return y


def most_terms(operation: Operation) -> int:
    """Of a linear operation whose weights are 1, as in a scatter."""
    ones = (np.ones_like(x.values) if x.is_float else x.values for x in operation.operands)
    return int(np.abs(operation.function(*ones)[0]).max(initial=1))


def terms_along(shape: tuple[int, ...], axes: tuple[int, ...]) -> int:
    return prod(shape[axis] for axis in axes)


def _magnitudes(values: Array) -> Array:
    return np.asarray(np.abs(values), values.dtype)


def _squares(x: Estimate) -> Array:
    if x.values.dtype.kind == "c":
        return np.asarray(np.square(np.abs(x.values)), x.values.dtype)
    return np.asarray(np.square(x.values, dtype=np.float64))


def _are_alike(coherence: Array, terms: int) -> Array:
    """The coherence is K / (1 + c^2) for terms whose deviation is c times their mean. They are
    alike if they differ by less than the last bits of the sum, which are 4 u K of a term. The last
    number is room for float64's own error."""
    return np.asarray(terms - coherence <= coherence * (4 * UNIT_ROUNDOFF * terms) ** 2 + 1e-6)


def _bias(y: Estimate, x: Array, axes: tuple[int, ...]) -> Array:
    """In a long sum, two kinds of term round the same way every time: those that are too small to
    change the partial sum, and those that are all alike."""
    terms = terms_along(x.shape, axes)
    total = np.abs(y.values).reshape([1 if axis in axes else n for axis, n in enumerate(x.shape)])
    # A partial sum's last bit is worth up to 2 u of it.
    last_bit = 2 * UNIT_ROUNDOFF * total
    low, high = x.min(axes, keepdims=True), x.max(axes, keepdims=True)
    bias = np.where(high - low <= 2 * last_bit, terms * last_bit / 4, 0)
    if y.contents.narrow:
        bias = bias + terms * _NARROW_BIAS * total
    smallest = np.maximum(low, -high)
    if (smallest >= 0).any() and (smallest < last_bit).any():
        sizes = np.abs(x)
        bias = bias + sizes.sum(axes, keepdims=True, where=sizes < last_bit)
    return np.asarray(bias).reshape(y.values.shape)


def _drift_of_repeats(values: Array, terms: int, axes: tuple[int, ...] | None = None) -> float:
    """A deviation, in roundings of the sum, for terms that take few distinct values.

    Each group of equal terms rounds one way, and the groups add up like a random walk. If two terms
    are equal with a chance c, a group has about sqrt(c) K. Each errs by up to one rounding of the
    sum, if an outlier comes first. The bound is three such groups, and never more than all K.
    """
    chance = 0.0
    for end in (0, -1) if values.size else ():
        index = [slice(None) if axes is None or n in axes else end for n in range(values.ndim)]
        some = values[*index, ...].flat[:_COMPARED_TERMS]
        _, counts = np.unique(some[some != 0], return_counts=True)
        chance = max(chance, (counts * (counts - 1)).sum() / len(some) ** 2)
    return terms * min(1, 3 * sqrt(chance)) / DEVIATIONS


def _run_length(values: Array) -> float:
    """How often a value other than 0 repeats in a row, as after a gather, on the first lines."""
    longest = 1.0
    for axis in range(values.ndim if values.size else 0):
        line = np.moveaxis(values, axis, -1)[(0,) * (values.ndim - 1)][:_SAMPLED_TERMS]
        repeats = np.count_nonzero((line[1:] == line[:-1]) & (line[1:] != 0))
        longest = max(longest, len(line) / (len(line) - repeats))
    return longest


def _is_constant(values: Array, terms: int) -> bool:
    """Whether the values differ by less than the last bits of a sum of so many of them."""

    def holds(some: Array) -> bool:
        return bool(some.size and np.ptp(some) <= 4 * UNIT_ROUNDOFF * terms * np.abs(some.flat[0]))

    return values.dtype.kind == "f" and holds(values.flat[:4]) and holds(values)
