"""Inner product: dst = src @ weights.T + bias, with src and weights flattened after axis 0."""

from math import prod

import numpy as np

from . import conv
from .window import Array, Float64Array

backward_bias = conv.backward_bias


def forward(src: Array, weights: Array, bias: Array | None = None) -> Float64Array:
    dst = _rows(src) @ _rows(weights).T
    return dst if bias is None else dst + bias


def backward_data(diff_dst: Array, weights: Array) -> Float64Array:
    return (_rows(diff_dst) @ _rows(weights)).reshape(len(diff_dst), *weights.shape[1:])


def backward_weights(src: Array, diff_dst: Array) -> Float64Array:
    return (_rows(diff_dst).T @ _rows(src)).reshape(diff_dst.shape[1], *src.shape[1:])


def _rows(tensor: Array) -> Float64Array:
    return np.asarray(tensor, np.float64).reshape(len(tensor), prod(tensor.shape[1:]))
