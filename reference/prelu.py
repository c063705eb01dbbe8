"""A relu whose slopes for negative values are a tensor, which broadcasts against src."""

import numpy as np

from .window import Array, Float64Array


def forward(src: Array, weights: Array) -> Float64Array:
    return np.where(src > 0, src, src * weights.astype(np.float64))


def backward_data(src: Array, weights: Array, diff_dst: Array) -> Float64Array:
    return np.where(src > 0, diff_dst, diff_dst * weights.astype(np.float64))


def backward_weights(src: Array, diff_dst: Array, axes: tuple[int, ...]) -> Float64Array:
    """`axes` are those along which the weights broadcast."""
    terms = np.where(src >= 0, 0, src.astype(np.float64) * diff_dst)
    return np.asarray(terms.sum(axes, keepdims=True))
