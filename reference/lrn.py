"""Local response normalization: dst = src * (k + alpha/n * the window's sum of src^2)^-beta."""

from typing import NamedTuple

import numpy as np

from .window import Array, Float64Array


class Parameters(NamedTuple):
    """A window reaches (size - 1) // 2 each way along `axes`: (1,), or all the spatial ones."""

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
        """alpha / n. Neither a border nor an even size makes n smaller."""
        return self.alpha / float(self.size) ** len(self.axes)


def forward(src: Array, parameters: Parameters) -> Float64Array:
    return np.asarray(src * _base(src, parameters) ** -parameters.beta)


def backward(src: Array, diff_dst: Array, parameters: Parameters) -> Float64Array:
    own, neighbours = backward_terms(src, diff_dst, parameters)
    return own - neighbours


def backward_terms(
    src: Array, diff_dst: Array, parameters: Parameters
) -> tuple[Float64Array, Float64Array]:
    """The gradient through an element's own output, and minus that through its window's sums."""
    base = _base(src, parameters)
    own = diff_dst * base**-parameters.beta
    shares = _window_sums(own * src / base, parameters)
    return own, shares * src * (2 * parameters.beta * parameters.weight)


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
