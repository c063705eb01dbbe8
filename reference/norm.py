"""Layer, RMS and group normalization. Statistics run over `axes`, and keep those with size 1.

Layer normalization takes the last axis. Group normalization views its data as N x groups x values,
and takes the last axis of that. RMS normalization is not `centred`: its mean is zero.
"""

import numpy as np

from .window import Array, Float64Array

Axes = tuple[int, ...]


def mean(values: Array, axes: Axes) -> Float64Array:
    return np.asarray(values.mean(axes, np.float64, keepdims=True))


def statistics(src: Array, axes: Axes, centred: bool = True) -> tuple[Float64Array, Float64Array]:
    """The mean and the biased variance."""
    centre = mean(src, axes)
    centre = centre if centred else np.zeros_like(centre)
    return centre, mean(np.square(src - centre), axes)


def normalize(src: Array, centre: Array, variance: Array, eps: float) -> Float64Array:
    deviation = np.sqrt(variance.astype(np.float64) + eps)
    return np.asarray((src - centre.astype(np.float64)) / deviation)


def forward(normalized: Array, scale: Array, shift: Array) -> Float64Array:
    return np.asarray(normalized * scale + shift)


def backward(
    normalized: Array,
    gradient: Array,
    variance: Array,
    eps: float,
    axes: Axes,
    centred: bool = True,
) -> Float64Array:
    """The gradient of src, given that of the normalized values, which is diff_dst * scale.

    With no `axes` the statistics are constants.
    """
    through_variance = normalized * mean(gradient * normalized, axes) if axes else 0
    through_mean = mean(gradient, axes) if axes and centred else 0
    deviation = np.sqrt(variance.astype(np.float64) + eps)
    return np.asarray((gradient - through_mean - through_variance) / deviation)
