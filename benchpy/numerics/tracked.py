"""Arrays that carry the variance of their rounding error through a reference.

Worst-case bounds multiply at each step of a recurrence, until they allow any result. The variances
of independent errors only add. So each operation propagates its operands' variance to first order,
and adds the variance of its own f32 roundings.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF
from benchpy.tensors.dtypes import Array

# A normally distributed error exceeds this many standard deviations once in 10^15 elements.
_DEVIATIONS = 8
# The relative variance of one rounding. At worst its error is uniform between -u and u.
_ROUNDING = UNIT_ROUNDOFF**2 / 3
# A vectorised tanh or logistic has an absolute error of a few u, because each is often computed
# from the other.
_TANH_ERROR = (2 * UNIT_ROUNDOFF) ** 2


class Tracked(NDArrayOperatorsMixin):
    """Values with their error variance, which has their shape or is the scalar 0 if exact."""

    def __init__(self, values: Any, variance: Any = 0.0) -> None:
        self.values: Array = np.asarray(values, np.float64)
        self.variance = variance

    @classmethod
    def accumulator(cls, values: Array, terms: int) -> "Tracked":
        """Track the initial value of a sum, which is rounded again after each of the terms."""
        return cls(values, _ROUNDING * terms * np.square(values, dtype=np.float64))

    @classmethod
    def converted(cls, values: Array) -> "Tracked":
        """Track values that a kernel computes by dividing, or by multiplying by a reciprocal."""
        return cls(values, 2 * _ROUNDING * np.square(values))

    def narrowed(self, roundoff: float, smallest: float) -> "Tracked":
        """Allow rounding to a type with this unit roundoff and smallest normal value."""
        return Tracked(self.values, self.variance + roundoff**2 / 3 * (self.squares + smallest**2))

    def snapped(self, snap: Callable[[Array], Array]) -> "Tracked":
        """Track a required rounding to a grid, such as the int8 levels.

        Rounding removes the error, unless the error interval crosses a tie. The value may then land
        on any level between those of the interval's two ends.
        """
        values, reach = snap(self.values), self.bound + 4 * UNIT_ROUNDOFF * (1 + abs(self.values))
        jump = np.maximum(snap(self.values + reach) - values, values - snap(self.values - reach))
        # Double the jump, because it is not a rare event: it may happen half of the time.
        return Tracked(values, (2 * jump / _DEVIATIONS) ** 2 + 2 * _ROUNDING * values**2)

    @property
    def bound(self) -> Array:
        return np.asarray(_DEVIATIONS * np.sqrt(self.variance) + SMALLEST_NORMAL)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @cached_property
    def squares(self) -> Array:
        return np.square(self.values)

    @cached_property
    def squared_means(self) -> Array:
        """That of each column, less what three deviations of random signs would give."""
        by_chance = 9 * self.squares.sum(-2, keepdims=True)
        excess = np.square(self.values.sum(-2, keepdims=True)) - by_chance
        return np.asarray(np.maximum(excess, 0) / max(1, self.shape[-2]) ** 2)

    @cached_property
    def T(self) -> "Tracked":
        return self._moved(np.transpose)

    def astype(self, _: object) -> "Tracked":
        return self

    def reshape(self, *shape: int) -> "Tracked":
        return self._moved(lambda array: array.reshape(shape))

    def __getitem__(self, index: Any) -> "Tracked":
        return self._moved(lambda array: array[index])

    def sum(self, axis: int) -> "Tracked":
        sums, terms = self.values.sum(axis), self.shape[axis]
        spread = (self.variance + _ROUNDING * terms / 2 * self.squares).sum(axis)
        return Tracked(sums, spread + _ROUNDING * terms / 3 * sums**2)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Any:
        tracked = [each if isinstance(each, Tracked) else Tracked(each) for each in operands]
        values = ufunc(*(each.values for each in tracked))
        return Tracked(values, _VARIANCES[ufunc](values, *tracked))

    def __array_function__(self, join: Any, _: Any, arguments: Any, options: Any) -> "Tracked":
        """Support np.stack and np.concatenate."""
        (parts,) = arguments
        variances = [np.broadcast_to(part.variance, part.shape) for part in parts]
        return Tracked(join([part.values for part in parts], **options), join(variances, **options))

    def _moved(self, move: Callable[[Array], Array]) -> "Tracked":
        return Tracked(move(self.values), move(self.variance) if np.ndim(self.variance) else 0.0)


def _sum_variance(result: Array, a: Tracked, b: Tracked) -> Any:
    return a.variance + b.variance + _ROUNDING * result**2


def _product_variance(result: Array, a: Tracked, b: Tracked) -> Any:
    """Include the product of the errors. It matters near 0, for example in saturated gates."""
    if a is b:  # In a square, both factors have the same error.
        return a.variance * (4 * a.squares + 3 * a.variance) + _ROUNDING * result**2
    return a.variance * (b.squares + b.variance) + b.variance * a.squares + _ROUNDING * result**2


def _matrix_variance(result: Array, a: Tracked, b: Tracked) -> Any:
    """The variance of a matrix product in the worst order, one sequential sum.

    The k-th of K partial sums has a random part, whose variance is k/K of the sum of the squared
    terms, and a systematic part, which is k/K of the result.

    Weights of one sign give every channel the same error, which the next product adds up linearly.
    """
    terms = a.shape[-1]
    variance = (a.variance + _ROUNDING * terms / 2 * a.squares) @ b.squares
    if np.ndim(a.variance) and b.squared_means.any():
        variance += np.square(np.sqrt(a.variance).sum(-1, keepdims=True)) * b.squared_means
    if np.ndim(b.variance):
        variance += (a.squares + a.variance) @ b.variance
    return variance + _ROUNDING * (1 + terms / 3) * result**2


def _step_variance(_: Array, z: Tracked, at_zero: Tracked) -> Any:
    """Within its error of zero, a value may fall on either side of the step."""
    return np.where(np.abs(z.values) <= z.bound, (2 / _DEVIATIONS) ** 2, 0)


_VARIANCES: dict[np.ufunc, Callable[..., Any]] = {
    np.add: _sum_variance,
    np.subtract: _sum_variance,
    np.negative: lambda result, a: a.variance,
    np.multiply: _product_variance,
    np.matmul: _matrix_variance,
    np.tanh: lambda result, z: (1 - result**2) ** 2 * z.variance + _TANH_ERROR,
    np.heaviside: _step_variance,
}
