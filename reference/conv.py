"""Convolution: dst[n, oc, o] = bias[oc] + sum of src[n, ic, i] * weights[oc, ic, j].

Tap j of output o reads input i (see `Axis`), and taps outside the input are dropped. Weights are
[G,] OC/G, IC/G, kernel. Each pass is a matrix product per group, over (ic, tap) pairs.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import iadd

import numpy as np

from .window import Array, Axis, Float64Array, Tap, input_shape, kernel_shape, output_shape, taps

# Taps are processed in chunks, so that the im2col matrix has about this many elements at most.
_MATRIX_ELEMENTS = 1 << 21


def forward(src: Array, weights: Array, bias: Array | None, axes: Sequence[Axis]) -> Float64Array:
    filters = _filters(weights, axes)
    groups, group_outputs = filters.shape[:2]
    sums = (
        _filter_matrix(filters, chunk) @ _tap_values(src, groups, chunk, axes)
        for chunk in _tap_chunks(len(src) * src.shape[1], axes) or [[]]
    )
    dst: Float64Array = reduce(iadd, sums)
    if bias is not None:
        dst += bias.reshape(groups, group_outputs, 1)
    return dst.reshape(groups * group_outputs, len(src), *output_shape(axes)).swapaxes(0, 1)


def backward_data(diff_dst: Array, weights: Array, axes: Sequence[Axis]) -> Float64Array:
    filters = _filters(weights, axes)
    groups, _, group_inputs, _ = filters.shape
    batch, channels = len(diff_dst), groups * group_inputs
    gradients = _channel_rows(diff_dst, groups)
    diff_src = np.zeros((channels, batch, *input_shape(axes)))
    for chunk in _tap_chunks(batch * channels, axes):
        per_tap = _filter_matrix(filters, chunk).mT @ gradients
        per_tap = per_tap.reshape(channels, len(chunk), batch, *output_shape(axes))
        for row, tap in enumerate(chunk):
            diff_src[tap.inputs] += per_tap[:, row][tap.outputs]
    return diff_src.swapaxes(0, 1)


def backward_weights(
    src: Array, diff_dst: Array, axes: Sequence[Axis], groups: int | None = None
) -> Float64Array:
    """The gradient of the weights, with a leading group dimension if `groups` is given."""
    count = groups or 1
    gradients = _channel_rows(diff_dst, count)
    channels = (count, diff_dst.shape[1] // count, src.shape[1] // count)
    diff_weights = np.zeros((*channels, prod(kernel_shape(axes))))
    for chunk in _tap_chunks(len(src) * src.shape[1], axes):
        sums = gradients @ _tap_values(src, count, chunk, axes).mT
        diff_weights[..., [tap.number for tap in chunk]] = sums.reshape(*channels, len(chunk))
    return diff_weights.reshape(*(channels if groups else channels[1:]), *kernel_shape(axes))


def backward_bias(diff_dst: Array) -> Float64Array:
    return np.asarray(diff_dst.sum(axis=(0, *range(2, diff_dst.ndim)), dtype=np.float64))


def _filters(weights: Array, axes: Sequence[Axis]) -> Float64Array:
    """The weights as [group, oc, ic, tap]."""
    channels = weights.shape[: -len(axes)][-2:]
    return np.asarray(weights, np.float64).reshape(-1, *channels, prod(kernel_shape(axes)))


def _filter_matrix(filters: Float64Array, chunk: Sequence[Tap]) -> Float64Array:
    """The weights of the given taps, with shape [group, oc, (ic, tap)]."""
    if len(chunk) < filters.shape[-1]:
        filters = filters.take([tap.number for tap in chunk], axis=-1)
    return filters.reshape(*filters.shape[:2], prod(filters.shape[2:]))


def _tap_values(
    src: Array, groups: int, chunk: Sequence[Tap], axes: Sequence[Axis]
) -> Float64Array:
    """The im2col matrix, [group, (ic, tap), (n, output)]. A tap outside the input reads zero."""
    batch, channels = src.shape[:2]
    values = np.zeros((channels, len(chunk), batch, *output_shape(axes)))
    for row, tap in enumerate(chunk):
        values[:, row][tap.outputs] = src.swapaxes(0, 1)[tap.inputs]
    return values.reshape(groups, channels // groups * len(chunk), batch * prod(output_shape(axes)))


def _channel_rows(tensor: Array, groups: int) -> Float64Array:
    """The tensor with shape [group, channel, (n, position)]."""
    batch, channels, *spatial = tensor.shape
    rows = np.ascontiguousarray(tensor.swapaxes(0, 1), np.float64)
    return rows.reshape(groups, channels // groups, batch * prod(spatial))


def _tap_chunks(planes: int, axes: Sequence[Axis]) -> list[list[Tap]]:
    all_taps = list(taps(axes))
    step = max(1, _MATRIX_ELEMENTS // max(1, planes * prod(output_shape(axes))))
    return [all_taps[first : first + step] for first in range(0, len(all_taps), step)]
