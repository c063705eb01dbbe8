"""Local response normalization: dst = src * (k + alpha/n * the window's sum of src^2)^-beta."""

from typing import NamedTuple

import numpy as np

from .window import Array, Float64Array


class Parameters(NamedTuple):
    """A window extends (size - 1) // 2 elements each way along `axes`.

    `axes` is (1,) for LRN across channels, and all spatial axes for LRN within a channel.
    """

    axes: tuple[int, ...]
    size: int
    alpha: float
    beta: float
    k: float

    @property
    def reach(self) -> int:
        return (self.size - 1) // 2

    @property
    def weight(self) -> float:
        """Return alpha / n. n is the full window size, even at a border or for an even `size`."""
        return self.alpha / float(self.size) ** len(self.axes)


def forward(src: Array, parameters: Parameters) -> Float64Array:
    return np.asarray(src * _base(src, parameters) ** -parameters.beta)


def backward(src: Array, diff_dst: Array, parameters: Parameters) -> Float64Array:
    own, neighbours = backward_terms(src, diff_dst, parameters)
    return own - neighbours


def backward_terms(
    src: Array, diff_dst: Array, parameters: Parameters
) -> tuple[Float64Array, Float64Array]:
    """Return the two terms of the gradient; the second is subtracted from the first.

    The first flows through the element's own output, and the second through the window sums that
    contain the element.
    """
    base = _base(src, parameters)
    own = diff_dst * base**-parameters.beta
    neighbour_sums = _window_sums(own * src / base, parameters)
    return own, neighbour_sums * src * (2 * parameters.beta * parameters.weight)


def _base(src: Array, parameters: Parameters) -> Float64Array:
    squares = np.square(src, dtype=np.float64)
    return parameters.k + parameters.weight * _window_sums(squares, parameters)


def _window_sums(terms: Float64Array, parameters: Parameters) -> Float64Array:
    for axis in parameters.axes:
        sums = terms.copy()
        source, target = terms.swapaxes(0, axis), sums.swapaxes(0, axis)
        for distance in range(1, min(parameters.reach + 1, len(source))):
            target[distance:] += source[:-distance]
            target[:-distance] += source[distance:]
        terms = sums
    return terms
