"""Resizing images, one spatial axis after the other. Corners are not aligned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .window import Array, Float64Array


class Taps(NamedTuple):
    """The inputs that the outputs along one axis read, and their weights: a row for each tap."""

    inputs: Array
    weights: Array


def positions(input_size: int, output_size: int) -> Float64Array:
    """Where the centre of each output lies among the inputs."""
    twice = (2 * np.arange(output_size) + 1) * input_size - output_size
    return np.asarray((twice / (2 * output_size)).clip(0, input_size - 1))


def nearest(input_size: int, output_size: int) -> Taps:
    """A tie goes to the later input."""
    inputs = (2 * np.arange(output_size) + 1) * input_size // (2 * output_size)
    return Taps(inputs[None], np.ones((1, output_size)))


def linear(input_size: int, output_size: int) -> Taps:
    centres = positions(input_size, output_size)
    below = np.floor(centres)
    inputs = np.stack([below, np.ceil(centres)]).astype(np.int64)
    return Taps(inputs, np.stack([1 - (centres - below), centres - below]))


def forward(src: Array, axes: Sequence[Taps]) -> Float64Array:
    values = src.astype(np.float64)
    for axis, taps in enumerate(axes, 2):
        lines = np.moveaxis(values, axis, -1)
        mixed = sum(lines[..., inputs] * weights for inputs, weights in zip(*taps, strict=True))
        values = np.moveaxis(np.asarray(mixed), -1, axis)
    return values


def backward(diff_dst: Array, axes: Sequence[Taps], input_sizes: Sequence[int]) -> Float64Array:
    values = diff_dst.astype(np.float64)
    for axis, (taps, size) in enumerate(zip(axes, input_sizes, strict=True), 2):
        lines = np.moveaxis(values, axis, -1)
        sums = np.zeros((*lines.shape[:-1], size))
        for inputs, weights in zip(*taps, strict=True):
            # The outputs that read one input are neighbours.
            read, firsts = np.unique(inputs, return_index=True)
            sums[..., read] += np.add.reduceat(lines * weights, firsts, axis=-1)
        values = np.moveaxis(sums, -1, axis)
    return values
