"""Pooling. Windows are placed as in convolution, and taps outside the input are ignored."""

from collections.abc import Sequence
from math import prod

import numpy as np

from .window import Array, Axis, Float64Array, input_shape, kernel_shape, output_shape, taps

_LOWEST_F32 = float(np.finfo(np.float32).min)


def max_forward(src: Array, axes: Sequence[Axis], empty: float = _LOWEST_F32) -> Float64Array:
    """The largest tap, NaN if a tap is NaN, and `empty` for a window wholly in padding."""
    dst = np.full(src.shape[:2] + output_shape(axes), -np.inf)
    for tap in taps(axes):
        np.maximum(dst[tap.outputs], src[tap.inputs], out=dst[tap.outputs])
    dst[..., tap_counts(axes) == 0] = empty
    return dst


def max_backward(src: Array, diff_dst: Array, axes: Sequence[Axis]) -> Float64Array:
    """Each gradient goes to the first maximum of its window. NaN counts as the maximum."""
    dst = max_forward(src, axes)
    diff_src = np.zeros(src.shape)
    unclaimed = np.ones(dst.shape, bool)
    for tap in taps(axes):
        values = src[tap.inputs]
        is_first_max = unclaimed[tap.outputs] & ((values == dst[tap.outputs]) | np.isnan(values))
        diff_src[tap.inputs] += np.where(is_first_max, diff_dst[tap.outputs], 0)
        unclaimed[tap.outputs] &= ~is_first_max
    return diff_src


def average_forward(src: Array, axes: Sequence[Axis], count_padding: bool) -> Float64Array:
    sums = np.zeros(src.shape[:2] + output_shape(axes))
    for tap in taps(axes):
        sums[tap.outputs] += src[tap.inputs]
    return sums / _divisors(axes, count_padding)


def average_backward(diff_dst: Array, axes: Sequence[Axis], count_padding: bool) -> Float64Array:
    shares = diff_dst / _divisors(axes, count_padding)
    diff_src = np.zeros(diff_dst.shape[:2] + input_shape(axes))
    for tap in taps(axes):
        diff_src[tap.inputs] += shares[tap.outputs]
    return diff_src


def tap_counts(axes: Sequence[Axis]) -> Float64Array:
    """How many taps of each window fall inside the input."""
    counts = np.zeros(output_shape(axes))
    for tap in taps(axes):
        counts[tap.outputs] += 1
    return counts


def _divisors(axes: Sequence[Axis], count_padding: bool) -> Float64Array:
    if count_padding:
        return np.full(output_shape(axes), float(prod(kernel_shape(axes))))
    return tap_counts(axes)
