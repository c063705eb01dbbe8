"""The result of a resampling, with the errors of its weights and of its sums."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from benchpy.drivers.resampling.shape import ResamplingShape
from benchpy.numerics import drift
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF
from benchpy.numerics.expectation import Expectation
from benchpy.reference import resampling as reference
from benchpy.reference.resampling import Taps
from benchpy.tensors.dtypes import Array

# A kernel finds a position as (o + 1/2) * (I / O) - 1/2 in f32. The ratio, the product and the
# difference each round once. One more allows for a reciprocal.
_POSITION_ROUNDINGS = 4
# Along each axis: a weight's complement, a product, and two more for the form a + (b - a) * f.
_AXIS_ROUNDINGS = 4


class Resampler:
    def __init__(self, shape: ResamplingShape, is_linear: bool, is_backward: bool) -> None:
        self._shape, self._is_linear, self._is_backward = shape, is_linear, is_backward
        self._taps = [
            (reference.linear if is_linear else reference.nearest)(*a) for a in shape.axes
        ]

    def expect(self, data: Array, has_s32: bool) -> Expectation:
        is_finite = np.isfinite(data)
        clean = np.where(is_finite, data, 0)
        values = self._apply(clean, self._taps)
        found = Expectation("diff_src" if self._is_backward else "dst", values, 0)
        found = found._replace(bound=self._bound(values, np.abs(clean), int(has_s32)))
        return found if is_finite.all() else self._with_non_finite(found, data)

    def _bound(self, values: Array, sizes: Array, conversions: int) -> Array:
        magnitudes, terms = self._apply(sizes, self._taps), self._most_terms()
        bound = drift.of_any_sum(values, magnitudes, np.asarray(terms), conversions)
        if self._is_linear:
            # Each weight is off by the position's error, and by roundings of 1, not of itself.
            bound += self._apply(sizes, self._loose_taps()) - magnitudes
        return np.asarray(bound + SMALLEST_NORMAL * terms * (magnitudes > 0))

    def _with_non_finite(self, found: Expectation, data: Array) -> Expectation:
        """An input whose weight is zero, or could be, may reach an output or not."""
        marks = ~np.isfinite(data)
        if not self._is_linear:
            values = self._apply(data, self._taps)
            return found._replace(values=values, may_be_non_finite=~np.isfinite(values))
        sure = [
            Taps(taps.inputs, taps.weights > _position_errors(*axis))
            for taps, axis in zip(self._taps, self._shape.axes, strict=True)
        ]
        is_reached = self._apply(marks, sure) > 0
        is_near = self._apply(marks, [_neighbours(*axis) for axis in self._shape.axes]) > 0
        non_finite = np.where(self._apply(np.isnan(data), sure) > 0, np.nan, np.inf)
        values = np.where(is_reached, non_finite, found.values)
        return found._replace(values=values, may_be_non_finite=is_reached).open_at(
            is_near & ~is_reached
        )

    def _loose_taps(self) -> list[Taps]:
        """The true taps, and beside them the error of the weight of each input within reach."""
        loose = []
        for taps, axis in zip(self._taps, self._shape.axes, strict=True):
            error, near = _position_errors(*axis), _neighbours(*axis).inputs
            is_within_reach = np.abs(near - reference.positions(*axis)) < 1 + error
            errors = is_within_reach * (error + _AXIS_ROUNDINGS * UNIT_ROUNDOFF)
            loose.append(Taps(np.vstack([taps.inputs, near]), np.vstack([taps.weights, errors])))
        return loose

    def _most_terms(self) -> int:
        width = 2 if self._is_linear else 1
        axes = self._shape.axes
        return prod(ceil(width * o / i) if self._is_backward else width for i, o in axes)

    def _apply(self, data: Array, taps: Sequence[Taps]) -> Array:
        if self._is_backward:
            return reference.backward(data, taps, self._shape.inputs)
        return reference.forward(data, taps)


def _position_errors(input_size: int, output_size: int) -> Array:
    return _POSITION_ROUNDINGS * UNIT_ROUNDOFF * (reference.positions(input_size, output_size) + 1)


def _neighbours(input_size: int, output_size: int) -> Taps:
    """The input nearest to each output, and the one on either side."""
    nearest = np.rint(reference.positions(input_size, output_size)).astype(np.int64)
    inputs = (nearest + np.array([[-1], [0], [1]])).clip(0, input_size - 1)
    return Taps(inputs, np.ones(inputs.shape))
