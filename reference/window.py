"""The geometry of a sliding window, which convolution and pooling share."""

from collections.abc import Iterator, Sequence
from itertools import product
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Float64Array = NDArray[np.float64]
Region = tuple[EllipsisType | slice, ...]


class Axis(NamedTuple):
    """One spatial axis. Tap j of output o reads input o*stride - padding + j*(dilation + 1)."""

    input: int
    output: int
    kernel: int
    stride: int = 1
    padding: int = 0
    dilation: int = 0

    @property
    def extent(self) -> int:
        """The length that one window covers."""
        return (self.kernel - 1) * (self.dilation + 1) + 1

    @property
    def right_padding(self) -> int:
        """How far the last window overhangs the input; negative if it stops short."""
        return (self.output - 1) * self.stride + self.extent - self.input - self.padding

    def reach(self, tap: int) -> tuple[range, range]:
        """Return the outputs for which this tap is inside the input, and the inputs it reads."""
        shift = tap * (self.dilation + 1) - self.padding
        first = max(0, -(shift // self.stride))
        stop = max(first, min(self.output, (self.input - 1 - shift) // self.stride + 1))
        inputs = range(first * self.stride + shift, stop * self.stride + shift, self.stride)
        return range(first, stop), inputs

    def window(self, output: int) -> range:
        """Return the inputs that this output reads."""
        start, step = output * self.stride - self.padding, self.dilation + 1
        return range(max(start, start % step), min(start + self.extent, self.input), step)

    def tap_counts(self) -> Array:
        """Count the taps of each window that are inside the input."""
        starts, step = np.arange(self.output) * self.stride - self.padding, self.dilation + 1
        first = np.maximum(0, -(starts // step))
        stop = np.minimum(self.kernel, (self.input - 1 - starts) // step + 1)
        return np.asarray(np.maximum(0, stop - first))


class Tap(NamedTuple):
    """One kernel position. Each element of `dst[outputs]` reads its match in `src[inputs]`."""

    number: int
    outputs: Region
    inputs: Region


def taps(axes: Sequence[Axis]) -> Iterator[Tap]:
    """Yield each kernel position that is inside the input for some output, last axis fastest."""
    reaches = [[axis.reach(tap) for tap in range(axis.kernel)] for axis in axes]
    for number, ranges in enumerate(product(*reaches)):
        outputs, inputs = zip(*ranges, strict=True)
        if all(outputs):
            yield Tap(number, _region(outputs), _region(inputs))


def input_shape(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.input for axis in axes)


def output_shape(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.output for axis in axes)


def kernel_shape(axes: Sequence[Axis]) -> tuple[int, ...]:
    return tuple(axis.kernel for axis in axes)


def _region(ranges: Sequence[range]) -> Region:
    return (..., *(slice(each.start, each.stop, each.step) for each in ranges))
