"""The sums of conv, deconv and ip, each with the error that it may have."""

from collections.abc import Iterator
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from benchpy.drivers.base.problem import chunks
from benchpy.numerics import winograd_bounds
from benchpy.numerics.bounds import (
    OPERAND_ERRORS,
    SMALLEST_NORMAL,
    UNIT_ROUNDOFF,
    conversion_error,
    sum_bound,
)
from benchpy.numerics.contraction_data import LONGEST_SHARP_SUM
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.reference.conv import backward_bias
from benchpy.tensors import named_fills
from benchpy.tensors.dtypes import Array, is_integer

if TYPE_CHECKING:
    from benchpy.drivers.base.weighted import Weighted

# An output's name, its sums, the magnitudes of their terms, and the index of the first.
_Pieces = Iterator[tuple[str, Array, Array, int]]
# A factor counts as at least so large that the bound covers denormals taken for zero.
_LEAST_MAGNITUDE = SMALLEST_NORMAL / UNIT_ROUNDOFF


class Sums:
    def __init__(self, problem: "Weighted", inputs: Tensors) -> None:
        self._problem, self._math, self._inputs = problem, problem.math(), dict(inputs)
        self._rank = len(problem.kernel)
        for name, zero_points in (("src", "src_zero_points"), ("weights", "wei_zero_points")):
            if zero_points in inputs:  # Padding then adds 0, as if it held the zero point.
                self._inputs[name] = inputs[name] - inputs[zero_points].astype(np.float64)

    def expectations(self, exact: bool) -> Iterator[Expectation]:
        problem = self._problem
        if problem.sums_integers:
            yield from self._of_integers()
            return
        terms, narrowing = self._live_terms(), OPERAND_ERRORS[problem.fpmath]
        spread = self._winograd_bound(terms, narrowing) if problem.allows_winograd else None
        is_whole = all(map(is_integer, problem.factor_types)) and "bias" not in self._inputs
        pieces = self._for_weights() if problem.is_for_weights else self._for_data()
        for output, values, magnitude, first in pieces:
            bound = 0.0 if exact else sum_bound(values, magnitude, terms)
            if narrowing and not exact:  # Of both operands of each product.
                bound = bound + narrowing * (2 + narrowing) * magnitude
            if is_whole:  # Up to there, every partial sum of integers is exact in f32.
                bound = np.where(magnitude <= 2**24, 0, bound)
            if spread is not None and output != "diff_bias":
                # Exact sums are whole numbers, which a missing term moves by 1.
                bound = np.minimum(spread, 0.5) if exact else np.maximum(spread, bound)
            yield Expectation(output, values, bound, first)

    def _of_integers(self) -> Iterator[Expectation]:
        """Exact, until they are converted to f32. What a sum beyond s32 becomes is left open."""
        weights = self._inputs["weights"].astype(np.float64)
        for images in self._chunks():
            sums = self._data_pass(self._inputs[self._problem.data_names[0]][images], weights, None)
            found = Expectation(
                self._problem.output_name, sums, conversion_error(sums), images.start
            )
            yield found.open_at(np.abs(sums) >= 2**31)

    # Each pass yields its sums with an upper bound on the sum of their terms' magnitudes. That
    # is the same pass on one plane of the largest activation and the other operand's summed
    # magnitudes, which costs next to nothing and still knows which taps fall on padding.

    def _for_data(self) -> _Pieces:
        problem, data = self._problem, self._inputs[self._problem.data_names[0]]
        bias = self._inputs.get("bias") if problem.sums_start_from_bias else None
        axis = -self._rank - (2 if problem.swaps_channels else 1)
        summed = np.abs(self._inputs["weights"]).sum(axis, np.float64, keepdims=True)
        offset = None if bias is None else np.abs(bias)
        magnitude = self._data_pass(self._largest(data), summed, offset)
        weights = self._inputs["weights"].astype(np.float64)
        for images in self._chunks():
            sums = self._data_pass(data[images], weights, bias)
            yield problem.output_name, sums, magnitude, images.start

    def _data_pass(self, data: Array, weights: Array, bias: Array | None) -> Array:
        if self._problem.dir == "BWD_D":
            return self._math.backward_data(data, weights)
        return self._math.forward(data, weights, bias)

    def _for_weights(self) -> _Pieces:
        src, diff_dst = self._inputs["src"], self._inputs["diff_dst"]
        values = np.zeros(self._problem.weights_shape)
        summed = np.zeros((1, *diff_dst.shape[1:]))
        for images in self._chunks():
            values += self._math.backward_weights(src[images], diff_dst[images])
            summed += np.abs(diff_dst[images]).sum(axis=0, dtype=np.float64)
        summed = np.maximum(summed, len(src) * _LEAST_MAGNITUDE)
        yield "diff_weights", values, self._math.backward_weights(self._largest(src), summed), 0
        if self._problem.bias_type:
            yield "diff_bias", backward_bias(diff_dst), backward_bias(summed), 0

    def _largest(self, tensor: Array) -> Array:
        """One image with a plane per group, holding the tensor's largest magnitude."""
        largest = max(named_fills.largest(tensor), _LEAST_MAGNITUDE)
        return np.broadcast_to(largest, (1, self._problem.groups, *tensor.shape[2:]))

    def _chunks(self) -> Iterator[slice]:
        shape = self._problem.shape
        return chunks(shape.mb, max(prod(shape.src[1:]), prod(shape.dst[1:])))

    def _live_terms(self) -> int:
        """The most terms that are not zero, since adding a zero rounds nothing."""
        problem = self._problem
        if problem.terms < LONGEST_SHARP_SUM:
            return problem.terms
        filters = self._inputs[problem.factor_names[1]]
        axis = 1 if problem.is_for_weights else -self._rank - (1 if problem.swaps_channels else 2)
        most = max(int(np.count_nonzero(each)) for each in filters.swapaxes(0, axis))
        return min(problem.terms, most + 1)

    def _winograd_bound(self, terms: int, narrowing: float) -> Array:
        """One bound for each channel of the second of `data_names`, shaped to broadcast."""
        problem, axes = self._problem, self._problem.shape.axes
        data, filters = (self._inputs[name] for name in problem.factor_names)
        taps = [1] * len(axes)
        if problem.is_for_weights:
            bound = winograd_bounds.for_weights(data, filters, axes, terms, narrowing)
            channels = (1, -1) if problem.swaps_channels else (-1, 1)
            return bound.reshape(*problem.weights_shape[: -len(axes) - 2], *channels, *taps)
        filters = filters.reshape(problem.groups, *problem.weights_shape[-len(axes) - 2 :])
        filters = filters.swapaxes(1, 2) if problem.swaps_channels else filters
        return winograd_bounds.for_data(data, filters, axes, narrowing).reshape(-1, *taps)
