"""Deconvolution: convolution's backward-data pass, with the weights' channel axes swapped.

Weights are [G,] OC/G, IC/G, kernel. `axes` describe that convolution, so an axis's `input` is the
size of dst, and its `output` is the size of src.
"""

from collections.abc import Sequence

from . import conv
from .window import Array, Axis, Float64Array

backward_bias = conv.backward_bias


def forward(src: Array, weights: Array, bias: Array | None, axes: Sequence[Axis]) -> Float64Array:
    dst = conv.backward_data(src, _swapped(weights, axes), axes)
    return dst if bias is None else dst + bias.reshape(-1, *[1] * len(axes))


def backward_data(diff_dst: Array, weights: Array, axes: Sequence[Axis]) -> Float64Array:
    return conv.forward(diff_dst, _swapped(weights, axes), None, axes)


def backward_weights(
    src: Array, diff_dst: Array, axes: Sequence[Axis], groups: int | None = None
) -> Float64Array:
    """The gradient of the weights, with a leading group dimension if `groups` is given."""
    return _swapped(conv.backward_weights(diff_dst, src, axes, groups), axes)


def _swapped(weights: Array, axes: Sequence[Axis]) -> Array:
    return weights.swapaxes(-len(axes) - 2, -len(axes) - 1)
