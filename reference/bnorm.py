"""Batch normalization. Statistics, scale and shift have one value per channel."""

from math import prod

import numpy as np

from .window import Array, Float64Array


def statistics(src: Array) -> tuple[Float64Array, Float64Array]:
    """The mean and the biased variance."""
    count = max(1, values_per_channel(src))
    mean = channel_sums(src) / count
    return mean, channel_sums(np.square(src - per_channel(mean, src))) / count


def normalize(src: Array, mean: Array, variance: Array, eps: float) -> Float64Array:
    return (src - per_channel(mean, src)) / np.sqrt(per_channel(variance, src) + eps)


def forward(normalized: Array, scale: Array, shift: Array) -> Float64Array:
    """Apply scale and shift. This is the output before any fused addition or relu."""
    dst: Float64Array = normalized * per_channel(scale, normalized)
    dst += per_channel(shift, normalized)
    return dst


def backward(
    normalized: Array, diff_dst: Array, variance: Array, eps: float, scale: Array, constant: bool
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the gradients of src, scale and shift.

    With `constant`, the mean and variance are treated as constants, not as functions of src.
    """
    diff_scale, diff_shift = channel_sums(diff_dst * normalized), channel_sums(diff_dst)
    if not constant:
        count = max(1, values_per_channel(normalized))
        diff_dst = diff_dst - forward(normalized, diff_scale / count, diff_shift / count)
    slope = scale / np.sqrt(variance.astype(np.float64) + eps)
    return diff_dst * per_channel(slope, diff_dst), diff_scale, diff_shift


def values_per_channel(tensor: Array) -> int:
    return len(tensor) * prod(tensor.shape[2:])


def channel_sums(tensor: Array) -> Float64Array:
    return np.asarray(tensor.sum(axis=(0, *range(2, tensor.ndim)), dtype=np.float64))


def per_channel(vector: Array, tensor: Array) -> Float64Array:
    """Shape a vector so that it broadcasts along a tensor's channels."""
    return vector.astype(np.float64).reshape(-1, *[1] * (tensor.ndim - 2))
