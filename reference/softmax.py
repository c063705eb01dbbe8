"""Softmax along one axis, and its logarithm. The backward passes read dst, not src."""

import numpy as np

from .window import Array, Float64Array


def forward(src: Array, axis: int, log: bool = False) -> Float64Array:
    """NaN or +inf anywhere in a line, or -inf everywhere, makes the whole line NaN."""
    with np.errstate(invalid="ignore"):
        shifted = src.astype(np.float64) - src.max(axis, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    total = powers.sum(axis, keepdims=True)
    return np.asarray(shifted - np.log(total) if log else powers / total)


def backward(dst: Array, diff_dst: Array, axis: int, log: bool = False) -> Float64Array:
    dst, diff_dst = dst.astype(np.float64), diff_dst.astype(np.float64)
    if log:
        return np.asarray(diff_dst - np.exp(dst) * diff_dst.sum(axis, keepdims=True))
    return np.asarray(dst * (diff_dst - (diff_dst * dst).sum(axis, keepdims=True)))
