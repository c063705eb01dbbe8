"""The rules: elementwise functions, sums, sums of products, and selections.

Each takes an operation's float64 result and its operands, and returns the variance of the result's
error, or None if it is exact. An operation that only moves elements moves their variances too, and
needs no rule.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf, prod, sqrt
from typing import Any

import numpy as np

from benchpy.numerics.bounds import OPERAND_ERRORS, UNIT_ROUNDOFF
from benchpy.numerics.derived.blocks import blockwise
from benchpy.numerics.derived.estimate import (
    DEVIATIONS,
    DOUBT,
    FLUSH,
    LARGEST_F32,
    ROUNDING,
    Estimate,
    NoRule,
    cleaned,
)
from benchpy.numerics.derived.functions import (
    FUNCTIONS,
    Function,
    joining_sums,
    through_logistic,
)
from benchpy.numerics.derived.origins import Origins
from benchpy.numerics.tensor_cores import TensorCores
from benchpy.tensors.dtypes import Array, largest_finite

# Each narrow type's unit roundoff and smallest normal value.
_NARROW = {"bf16": (2.0**-8, 2.0**-126), "f16": (2.0**-11, 2.0**-14)}
# Arithmetic on whole numbers up to this, such as on masks, is exact in every type.
_LARGEST_EXACT = 256
_EXACT_ON_WHOLE_NUMBERS = ("add", "subtract", "multiply", "square")
# In a shorter sum, even roundings that all go the same way stay within the usual bound.
_LONG_SUM = 64
# Eager code adds this few terms one tensor at a time, as where pooling windows overlap.
_SHORT_SUM = 16
_SAMPLED_TERMS = 4096
# The low bits of products of 16-bit values are not random: an odd square is 1 modulo 8. So each
# addition may be biased by this share of the sum.
_NARROW_BIAS = UNIT_ROUNDOFF / 4
_EXP, _ONE_PLUS_EXP = "exp(z)", "1 + exp(z)"
_POWERS = {1: "positive", 2: "square", 0.5: "sqrt", -1: "reciprocal", -0.5: "rsqrt"}


@dataclass
class Rules:
    """The precision that a kernel is allowed, and counts of what the reference has done."""

    # The type of the problem's floats.
    dtype: str = "f32"
    # Whether each intermediate tensor may be rounded to that type.
    is_relaxed: bool = False
    # The type that the operands of products may be cut to.
    fpmath: str = "strict"
    # Whether narrow products may run on tensor cores.
    on_gpu: bool = False
    # False if only the values and the count are wanted.
    tracks_errors: bool = True
    # A tensor with more elements raises MemoryError, before its variance is allocated.
    most_elements: float = inf
    operations: int = 0
    largest_tensor: int = 0
    # The most terms in a sum of products.
    longest_product: int = 0
    # The origin of a sum is its number of terms.
    _origins: Origins = field(default_factory=Origins)

    def note_size(self, elements: int) -> None:
        self.largest_tensor = max(self.largest_tensor, elements)
        if elements > self.most_elements:
            raise MemoryError

    def elementwise(self, name: str, y: Array, *operands: Estimate) -> Array | None:
        """`name` is numpy's or scipy's."""
        is_float = y.dtype.kind == "f"
        self.note_size(y.size)
        self.operations += y.size if any(each.is_float for each in operands) else 0
        if name not in FUNCTIONS and is_float:
            raise NoRule(f"there is no rule for {name}")
        return self._elementwise(name, y, operands) if self.tracks_errors else None

    def cast(self, x: Estimate, dtype: str) -> Array | None:
        """To a float type. A kernel may round there, or keep the f32 value as compilers do."""
        if not self.tracks_errors or dtype not in _NARROW or _is_small_and_whole(x):
            return None if x.variance is None else x.variance.copy("K")
        return cleaned(x.whole_variance + _narrowing(x.values, dtype), x.values)

    def sum(self, y: Array, x: Estimate, axes: tuple[int, ...]) -> Array | None:
        """A sum along some axes. In a long one, two kinds of term round the same way every time:
        those that are too small to change the partial sum, and those that are all alike."""
        terms = prod(x.values.shape[axis] for axis in axes)
        total = self.linear(lambda each: each.sum(axes).reshape(y.shape), y, [x], terms)
        if total is None or terms < _LONG_SUM or not x.is_float or not y.size:
            return total
        shape = [1 if axis in axes else size for axis, size in enumerate(x.values.shape)]
        # A partial sum's last bit is worth up to 2 u of it.
        last_bit = 2 * UNIT_ROUNDOFF * np.abs(y).reshape(shape)
        low, high = (each(x.values, axes, keepdims=True) for each in (np.min, np.max))
        bias = np.where(high - low <= 2 * last_bit, terms * last_bit / 4, 0)
        if self.dtype in _NARROW:
            bias = bias + terms * _NARROW_BIAS * np.abs(y).reshape(shape)
        if (np.maximum(low, -high) >= 0).any() and (np.maximum(low, -high) < last_bit).any():
            sizes = np.abs(x.values)
            bias = bias + sizes.sum(axes, keepdims=True, where=sizes < last_bit)
        total = cleaned(
            np.asarray(np.square(np.sqrt(total) + bias.reshape(y.shape) / DEVIATIONS)), y
        )
        self._origins.record(total, terms)
        return total

    def linear(
        self, apply: Callable[..., Array], y: Array, operands: Sequence[Estimate], terms: int
    ) -> Array | None:
        """Sums of up to so many terms, with weights that are not negative, in any order.

        The terms' errors may share a cause, such as a softmax's denominator, so their deviations
        add up, not their variances. In the worst order, one long chain, the roundings have a
        deviation of u S / 3 for terms of mixed signs whose magnitudes add up to S, and of
        u sqrt(K) |sum| / 3 for K terms of one sign. A cancellation can make the first u S / 2.
        """
        is_float = y.dtype.kind == "f"
        self.operations += sum(each.values.size for each in operands) if is_float else 0
        is_exact = all(each.variance is None for each in operands)
        if not self.tracks_errors or (is_exact and not is_float):
            return None
        if all(map(_is_small_and_whole, (*operands, Estimate(y)))):
            return None
        share = UNIT_ROUNDOFF / 2 * min(1, terms / 4) if is_float else 0
        if is_float and terms >= _LONG_SUM:  # A run of equal terms rounds the same way each time.
            run = min(terms, max(_run_length(each.values) for each in operands))
            share += UNIT_ROUNDOFF * (run - 1) / 2 / DEVIATIONS
        if is_float and self.is_relaxed and self.dtype in _NARROW and terms <= _SHORT_SUM:
            share += sqrt(_narrowing(np.ones(()), self.dtype))
        deviation = np.abs(
            apply(*(blockwise(_term_deviation(share), x.values, [x]) for x in operands))
        )
        if is_float:
            drift = sqrt(terms) / 3
            if terms >= _LONG_SUM and any(_is_constant(each.values, terms) for each in operands):
                drift += terms / 2 / DEVIATIONS
            deviation = deviation + UNIT_ROUNDOFF * drift * np.abs(y)
        variance = np.square(deviation)
        return self._stored(variance + terms * FLUSH, y) if is_float else variance

    def bilinear(
        self,
        apply: Callable[[Array, Array], Array],
        y: Array,
        a: Estimate,
        b: Estimate,
        terms: int,
        chain: int = 0,
    ) -> Array | None:
        """Sums of up to so many products, in any order: a matrix product or a convolution.

        A kernel may merge earlier sums with this one, into a `chain` of more terms.

        The k-th of K partial sums has a random part, whose variance is k/K of the terms' squares,
        and a drift of k/K of the result. Each is rounded once. The operands' errors count three
        times: as independent, as a common factor of the terms, and as a common offset.
        """
        self.note_size(y.size)
        self.operations += 2 * terms * y.size
        self.longest_product = max(self.longest_product, terms)
        terms, is_exact = max(terms, chain), a.variance is None and b.variance is None
        if not self.tracks_errors or (is_exact and y.dtype.kind != "f"):
            return None
        a_squares, b_squares = (np.square(each.values, dtype=np.float64) for each in (a, b))
        squares = apply(a_squares, b_squares)
        # Cutting an operand errs in one direction, by half of its limit on average.
        share = 2 * (OPERAND_ERRORS[self.fpmath] / 2) ** 2
        independent = share * squares
        if self.is_relaxed and self.dtype in _NARROW:  # The products may be a tensor too.
            independent += _narrowing(np.ones(()), self.dtype) * squares
            independent += _narrowing(np.zeros(()), self.dtype) * terms
        offset: Any = 0.0
        if self.on_gpu and (self.dtype != "f32" or self.fpmath != "strict"):
            # By Cauchy and Schwarz, the terms' magnitudes add up to at most this.
            magnitudes = np.sqrt(terms * squares)
            offset = np.square(TensorCores().bound(y, magnitudes, terms) / DEVIATIONS)
        if a.variance is not None:
            independent += apply(
                a.variance,
                b_squares if b.variance is None else b_squares + DEVIATIONS**2 * b.variance,
            )
            offset += np.square(apply(np.sqrt(a.variance), b.values.astype(np.float64, copy=False)))
        if b.variance is not None:
            independent += apply(a_squares, b.variance)
            offset += np.square(apply(a.values.astype(np.float64, copy=False), np.sqrt(b.variance)))

        def variance(y: Array, squares: Estimate, independent: Estimate, offset: Estimate) -> Any:
            result = np.square(y)
            # From 0 if the terms cancel, to K if they are all equal.
            coherence = result / (squares.values + FLUSH)
            own = ROUNDING * (terms / 2 * squares.values + (1 + terms / 3) * result) + terms * FLUSH
            if terms >= _LONG_SUM:  # Terms that are all alike round the same way each time.
                is_alike = terms - coherence <= coherence * (4 * UNIT_ROUNDOFF * terms) ** 2 + 1e-6
                own += is_alike * (UNIT_ROUNDOFF * terms / 2 / DEVIATIONS) ** 2 * result
                if self.dtype in _NARROW:
                    own += np.square(coherence * _NARROW_BIAS / DEVIATIONS) * result
            return own + independent.values * (1 + coherence) + offset.values

        parts = [Estimate(np.asarray(each)) for each in (squares, independent, offset)]
        found = blockwise(lambda y, *each: self._stored(variance(y, *each), y), y, parts)
        self._origins.record(found, terms)
        return found

    def product(
        self, apply: Callable[[Array], Array], y: Array, x: Estimate, terms: int
    ) -> Array | None:
        """A product of so many factors. `apply` is the sum over the same elements."""
        self.operations += x.values.size
        if not self.tracks_errors or (x.variance is None and not x.is_float):
            return None
        relative = np.where(x.whole_variance > 0, np.sqrt(x.whole_variance) / np.abs(x.values), 0)
        deviation = np.abs(y) * (apply(relative) + UNIT_ROUNDOFF * sqrt(terms))
        return self._stored(np.square(deviation) + FLUSH, y)

    def monotone(self, apply: Callable[[Array], Array], y: Array, x: Estimate) -> Array | None:
        """A selection that never falls when an input rises: a maximum, a minimum or a sort."""
        self.operations += x.values.size
        if x.variance is None:
            return None
        reach = x.bound
        change = np.fmax(apply(x.values + reach) - y, y - apply(x.values - reach))
        return cleaned(np.asarray(np.square(change / DEVIATIONS)), y)

    def ranks(self, x: Estimate, axis: int, descending: bool, count: int) -> Array | None:
        """The variance of the first indices of a sort. At or near a tie, any index is right."""
        length = x.values.shape[axis]
        if not self.tracks_errors or length < 2 or (x.variance is None and not x.is_float):
            return None
        values = np.moveaxis(-x.values if descending else x.values, axis, -1)
        reach = np.moveaxis(np.broadcast_to(x.bound, x.values.shape), axis, -1)
        is_tied = np.diff(np.sort(values), axis=-1) <= 2 * reach.max(-1, keepdims=True)
        edge = np.zeros_like(is_tied[..., :1])
        doubt = (np.concatenate([is_tied, edge], -1) | np.concatenate([edge, is_tied], -1))[
            ..., :count
        ]
        return np.moveaxis(DOUBT * length**2 * doubt, -1, axis) if doubt.any() else None

    def _elementwise(self, name: str, y: Array, operands: Sequence[Estimate]) -> Array | None:
        first, last = operands[0], operands[-1]
        if name == "divide" and last.values.size < y.size:
            inverse = np.asarray(1 / last.values)
            inverted = Estimate(inverse, self._elementwise("reciprocal", inverse, [last]))
            return self._elementwise("multiply", y, [first, inverted])
        if name == "multiply" and first.values is last.values:
            name, operands = "square", [first]
        elif name == "power" and last.values.size == 1 and last.values.item() in _POWERS:
            name, operands = _POWERS[last.values.item()], [first]
        is_exact = all(each.variance is None for each in operands)
        if is_exact and (y.dtype.kind != "f" or not FUNCTIONS[name].rounds):
            return None
        if name not in FUNCTIONS:
            raise NoRule(f"there is no rule for {name} of integers that are in doubt")
        is_closed = name in _EXACT_ON_WHOLE_NUMBERS
        if is_closed and all(map(_is_small_and_whole, (*operands, Estimate(y)))):
            return None
        function, origin = self._in_context(name, operands)
        if y.dtype.kind != "f":
            doubts = blockwise(function.variance, y, operands)
            return doubts if doubts.any() else None
        if not function.rounds:
            return cleaned(blockwise(function.variance, y, operands), y)
        variance = blockwise(lambda y, *x: self._stored(function.variance(y, *x), y), y, operands)
        self._origins.record(variance, origin)
        return variance

    def _in_context(self, name: str, operands: Sequence[Estimate]) -> tuple[Function, object]:
        """The function, with room for two forms that span several operations; and its origin.

        What is added to a long sum, such as a bias, may instead be the value that the sum starts
        from. And 1 / (1 + exp(z)) may be computed as a logistic function.
        """
        origins = [self._origins.of(each) for each in operands]
        if name in ("add", "subtract"):
            if _EXP in origins and any(x.values.size == 1 and x.values == 1 for x in operands):
                return FUNCTIONS[name], _ONE_PLUS_EXP
            terms = [each if isinstance(each, int) else 0 for each in origins]
            if any(terms):
                return joining_sums(*terms), sum(terms)
        if name in ("reciprocal", "divide") and origins[-1] == _ONE_PLUS_EXP:
            return through_logistic(name), None
        return FUNCTIONS[name], _EXP if name in ("exp", "exp2") else None

    def _stored(self, variance: Any, y: Array) -> Array:
        """Add the rounding of an intermediate tensor, if that is allowed.

        Where the formula itself overflows, a kernel that follows it may give anything.
        """
        limit = LARGEST_F32
        if self.is_relaxed and self.dtype in _NARROW:
            variance, limit = variance + _narrowing(y, self.dtype), largest_finite(self.dtype)
        # Every variance here includes a rounding of y, so one look at them rules out an overflow.
        if np.max(variance, initial=0) < ROUNDING / 4 * limit**2:
            return np.asarray(variance)
        return cleaned(np.where(np.abs(y) > limit, np.inf, variance), y)


def _narrowing(values: Array, dtype: str) -> Any:
    """The variance of a rounding to a narrow type. Its bound is 2.8 times the largest error, so
    that up to eight such roundings pass even if they all go the same way."""
    roundoff, smallest_normal = _NARROW[dtype]
    return roundoff**2 / 8 * (np.square(values) + smallest_normal**2)


def _term_deviation(share: float) -> Callable[[Array, Estimate], Any]:
    def deviation(values: Array, x: Estimate) -> Any:
        own = share * np.abs(values)
        return own if x.variance is None else own + np.sqrt(x.variance)

    return deviation


def _is_small_and_whole(x: Estimate) -> bool:
    """Whether it is exact too. The first few elements settle this for nearly all data."""

    def holds(values: Array) -> bool:
        return bool(np.all((np.abs(values) <= _LARGEST_EXACT) & (values == np.trunc(values))))

    values = x.values.astype(np.float64) if x.values.dtype == bool else x.values
    return holds(values.flat[:4]) and holds(values) and not x.whole_variance.any()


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
