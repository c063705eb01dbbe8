"""Sums of products of two tensors, and the error that each sum may have.

Convolution in each of its passes, an inner product and a matrix product are all contractions.
Axes are named by letters, as in einsum. A letter that both factors have and the output lacks is
summed over. A dot is an axis whose pairing only `multiply` knows, such as a sliding window's.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from benchpy.numerics.bounds import (
    SMALLEST_NORMAL,
    UNIT_ROUNDOFF,
    conversion_error,
    cut_bound,
    sum_bound,
)
from benchpy.numerics.expectation import Expectation, Tensors, chunks
from benchpy.numerics.tensor_cores import TensorCores
from benchpy.tensors import named_fills
from benchpy.tensors.dtypes import Array, is_integer
from benchpy.tensors.spec import TensorSpec

WINDOW_AXIS, GROUP_AXIS = ".", "g"
# On dense data one missing term moves a sum by at least 1/4, and the bound is about 2e-6 per term.
# With this many terms, a missing one is less than four times the bound, so longer sums get extra
# data sets that can detect it.
LONG_SUM = 1 << 15
# A factor that starts with this many values other than zero is not searched for zeros.
_DENSE_PREFIX = 64
# A factor counts as at least this large, so that the bound covers denormals flushed to zero.
_LEAST_MAGNITUDE = SMALLEST_NORMAL / UNIT_ROUNDOFF


class Factor(NamedTuple):
    """A tensor of a contraction, with a letter or a dot for each of its axes."""

    name: str
    spec: TensorSpec
    axes: str
    # The name of the zero points that are subtracted from this tensor, if it has any.
    zero_points: str = ""


@dataclass(frozen=True)
class Contraction:
    """output = bias + sum of left * right. The reference works along left's first axis."""

    left: Factor
    right: Factor
    output: Factor
    # The float64 reference. It must be linear in each factor, and take any size along a letter.
    multiply: Callable[[Array, Array], Array]
    # The largest number of terms in one sum.
    terms: int
    # For a letter that runs over several independent groups, its size in one group.
    block_sizes: Mapping[str, int] = field(default_factory=dict)
    bias: Factor | None = None
    # Whether the products are accumulated in s32, which is exact.
    sums_integers: bool = False
    # The relative error that `--attr-fpmath` allows in each operand of a product.
    operand_error: float = 0.0
    # The error of a fast algorithm such as Winograd's, from both factors and the number of terms.
    algorithm_bound: Callable[[Array, Array, int], Array] | None = None
    tensor_cores: TensorCores | None = None

    @property
    def has_integer_factors(self) -> bool:
        return is_integer(self.left.spec.dtype) and is_integer(self.right.spec.dtype)

    def expectations(self, inputs: Tensors, exact: bool) -> Iterator[Expectation]:
        left, right = (_values(each, inputs) for each in (self.left, self.right))
        name = self.output.name
        if self.sums_integers:
            # The sums are exact until they are converted to f32. If one overflows s32, any result
            # is allowed.
            for part, sums in self._sums(left, right):
                found = Expectation(name, sums, conversion_error(sums), part.start)
                yield found.open_at(np.abs(sums) >= 2**31)
            return
        terms, magnitudes = self.nonzero_terms(right), self._magnitudes(left, right)
        algorithm_error = self.algorithm_bound(left, right, terms) if self.algorithm_bound else None
        bias = self._aligned(self.bias, inputs) if self.bias else None
        if bias is not None:
            magnitudes = magnitudes + np.abs(bias)
        largest = self.operand_error and prod(map(named_fills.largest, (left, right)))
        if terms < self.terms:
            left, right = self._without_zero_slices(left, right)
        for part, sums in self._sums(left, right):
            if bias is not None:
                sums += _rows(bias, part)
            bound = 0.0 if exact else self.bound(sums, _rows(magnitudes, part), terms)
            if self.operand_error and not exact:
                # The squares of the terms add up to at most their magnitudes times the largest.
                sizes, products = (
                    _rows(magnitudes, part),
                    sums if bias is None else sums - _rows(bias, part),
                )
                bound += cut_bound(self.operand_error, products, sizes, np.sqrt(sizes * largest))
            if algorithm_error is not None:
                # Exact sums are whole numbers, which a missing term moves by 1.
                bound = (
                    np.minimum(algorithm_error, 0.5)
                    if exact
                    else np.maximum(algorithm_error, bound)
                )
            yield Expectation(name, sums, bound, part.start)

    def bound(self, sums: Array, magnitudes: Array, terms: int) -> Array:
        """The error of direct sums whose terms' magnitudes add up to at most `magnitudes`."""
        bound = sum_bound(sums, magnitudes, terms)
        if self.tensor_cores:
            bound += self.tensor_cores.bound(sums, magnitudes, terms)
        if self.has_integer_factors and not self.bias:
            # Up to 2^24, every partial sum of integers is exact in f32.
            bound = np.where(magnitudes <= 2**24, 0, bound)
        return bound

    @property
    def summed_axes(self) -> tuple[int, ...]:
        """The axes of the right factor along which one sum runs."""
        kept = set(self.output.axes) - {WINDOW_AXIS} | {GROUP_AXIS}
        return tuple(axis for axis, letter in enumerate(self.right.axes) if letter not in kept)

    def nonzero_terms(self, right: Array) -> int:
        """Return the largest number of non-zero terms in a sum. Adding zero causes no rounding."""
        if right.flat[:_DENSE_PREFIX].all():
            return self.terms
        return min(self.terms, int(np.count_nonzero(right, self.summed_axes).max()) + 1)

    def _without_zero_slices(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Drop the summed channels or images in which the right factor is all zero."""
        axis = self.summed_axes[0]
        others = tuple(each for each in range(right.ndim) if each != axis)
        used = np.flatnonzero(right.any(others))
        # A NaN must still reach the sums through a product with zero.
        if not 0 < len(used) <= right.shape[axis] // 2 or not np.isfinite(left.sum()):
            return left, right
        left_axis = self.left.axes.index(self.right.axes[axis])
        groups = np.arange(0, left.shape[left_axis], right.shape[axis])
        return left.take(np.add.outer(groups, used).ravel(), left_axis), right.take(used, axis)

    def _sums(self, left: Array, right: Array) -> Iterator[tuple[slice, Array]]:
        """Yield pieces of the output, each with its slice of the first axis."""
        letter, output_shape = self.left.axes[0], self.output.spec.shape
        is_summed, is_shared = letter not in self.output.axes, letter == self.right.axes[0]
        other_shape = right.shape if is_summed else output_shape
        parts = chunks(len(left), max(prod(left.shape[1:]), prod(other_shape[1:])))
        if is_summed:
            total = np.zeros(output_shape)
            for part in parts:
                total += self.multiply(left[part], right[part])
            yield slice(0, None), total
            return
        right = right if is_shared else right.astype(np.float64)
        for part in parts:
            yield part, self.multiply(left[part], _rows(right, part) if is_shared else right)

    def _magnitudes(self, left: Array, right: Array) -> Array:
        """An upper bound on each sum of the terms' magnitudes. It broadcasts against the output.

        Every left value is replaced by the largest. Then left needs only one index per group along
        each letter, and right can be summed first. That costs next to nothing, and the result still
        knows which taps fall on padding.
        """
        largest = max(named_fills.largest(left), _LEAST_MAGNITUDE)
        shape = [
            size if letter == WINDOW_AXIS else self._groups(letter, size)
            for letter, size in zip(self.left.axes, left.shape, strict=True)
        ]
        summed = tuple(
            axis
            for axis, letter in enumerate(self.right.axes)
            if letter != WINDOW_AXIS and letter in self.left.axes and letter not in self.output.axes
        )
        return self.multiply(np.broadcast_to(largest, shape), summed_magnitudes(right, summed))

    def _groups(self, letter: str, size: int) -> int:
        return size // self.block_sizes[letter] if letter in self.block_sizes else 1

    def _aligned(self, factor: Factor, inputs: Tensors) -> Array:
        """A tensor's values, shaped to broadcast against the output."""
        sizes = dict(zip(factor.axes, factor.spec.shape, strict=True))
        return inputs[factor.name].reshape([sizes.get(letter, 1) for letter in self.output.axes])


def summed_magnitudes(values: Array, axes: tuple[int, ...]) -> Array:
    """Sum the absolute values along the given axes, and keep those axes with a size of 1."""
    total = np.zeros([1 if axis in axes else size for axis, size in enumerate(values.shape)])
    for part in chunks(len(values), prod(values.shape[1:])):
        total[slice(None) if 0 in axes else part] += np.abs(values[part]).sum(
            axes, np.float64, keepdims=True
        )
    return np.maximum(total, prod(values.shape[axis] for axis in axes) * _LEAST_MAGNITUDE)


def _values(factor: Factor, inputs: Tensors) -> Array:
    if not factor.zero_points:
        return inputs[factor.name]
    # Padding then adds 0, as if it held the zero point.
    return np.asarray(inputs[factor.name] - inputs[factor.zero_points].astype(np.float64))


def _rows(values: Array, part: slice) -> Array:
    """Slice the first axis, unless the values broadcast along it."""
    return values[part] if len(values) > 1 else values
