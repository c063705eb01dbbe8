"""Channel shuffle: split an axis into groups of `group` elements, and transpose that matrix."""

import numpy as np

from .window import Array, Float64Array


def forward(src: Array, axis: int, group: int) -> Float64Array:
    """With six channels in groups of two, dst takes channels 0, 2, 4, 1, 3 and 5."""
    return src.take(_order(src.shape[axis], group), axis).astype(np.float64)


def backward(diff_dst: Array, axis: int, group: int) -> Float64Array:
    return diff_dst.take(_order(diff_dst.shape[axis], group).argsort(), axis).astype(np.float64)


def _order(length: int, group: int) -> Array:
    return np.arange(length).reshape(length // group, group).T.ravel()
