"""Plans a sliding window for the kernels: its spans and boxes, as common/api.h defines them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from benchpy.backends.native.common.kernels import Fields, balanced_size, ceil_div
from benchpy.drivers.base.window import WindowProblem


class Span(NamedTuple):
    out: int
    outputs: int
    tap: int
    taps: int
    first_input: int


class Band(NamedTuple):
    first_input: int
    inputs: int
    first_output: int
    outputs: int


class Axis(NamedTuple):
    """As in common/api.h. The default is an axis of size 1, which pads a 1D or 2D problem."""

    in_size: int = 1
    out_size: int = 1
    kernel: int = 1
    out_step: int = 1
    in_step: int = 1
    tap_step: int = 1
    tap_in_step: int = 1
    spans: Sequence[Span] = (Span(0, 1, 0, 1, 0),)


class Geometry(NamedTuple):
    """One axis of a problem. Tap j of dst[o] reads src[o * stride - padding + j * gap]."""

    src: int
    dst: int
    kernel: int
    stride: int
    padding: int
    gap: int

    @property
    def is_global(self) -> bool:
        """Whether one window covers everything."""
        return self.dst == self.gap == 1 and self.kernel >= self.src + self.padding

    @property
    def always_overlaps(self) -> bool:
        """Whether every window has a tap inside the input."""
        return all(span.taps for span in self.forward().spans)

    def forward(self) -> Axis:
        """Each dst element gathers from src."""
        axis = Axis(self.src, self.dst, self.kernel, 1, self.stride, 1, self.gap)
        return axis._replace(spans=list(_spans(axis, 0, range(self.kernel), -self.padding)))

    def backward(self, taps_differ: bool = True) -> Axis:
        """Each src element gathers from dst. Elements one stride apart use the same taps."""
        if not taps_differ and self.is_global:
            return Axis(1, self.src, self.kernel, in_step=0, spans=[Span(0, self.src, 0, 1, 0)])
        common = gcd(self.stride, self.gap)
        period = self.stride // common
        # The taps run in reverse order, so that dst is read in ascending order.
        axis = Axis(self.dst, self.src, self.kernel, self.stride, 1, -period, self.gap // common)
        last_taps = range(self.kernel)[-period:]
        last_tap_of = {(tap * self.gap - self.padding) % self.stride: tap for tap in last_taps}
        spans: list[Span] = []
        for phase in range(min(self.stride, self.src)):
            last = last_tap_of.get(phase, -1)
            start = (phase + self.padding - last * self.gap) // self.stride
            spans += _spans(axis, phase, range(last, -1, -period), start)
        return axis._replace(spans=spans)

    def tap_by_tap(self) -> Axis:
        """One span for each tap, with every dst element that it contributes to."""
        axis = Axis(self.src, self.dst, self.kernel, 1, self.stride, 1, self.gap)
        starts = ((tap, tap * self.gap - self.padding) for tap in range(self.kernel))
        spans = (s for tap, start in starts for s in _spans(axis, 0, range(tap, tap + 1), start))
        return axis._replace(spans=[span for span in spans if span.taps])


NO_AXIS = Geometry(1, 1, 1, 1, 0, 1)


def geometry(problem: WindowProblem) -> list[Geometry]:
    """Depth, height and width; the outer ones have size 1 where the problem has none."""
    given = [
        Geometry(a.input, a.output, a.kernel, a.stride, a.padding, a.dilation + 1)
        for a in problem.shape.axes
    ]
    return [NO_AXIS] * (3 - len(given)) + given


def box_of(images: int, axes: Sequence[Axis], pixels: int) -> list[int]:
    """A box of at most `pixels` consecutive outputs. It splits one axis, and spans all axes inside
    that one."""
    box = []
    for size in reversed([images, *(axis.out_size for axis in axes)]):
        box.append(balanced_size(size, pixels))
        pixels //= max(1, size)
    return box[::-1]


def box_count(images: int, axes: Sequence[Axis], box: Sequence[int]) -> int:
    count = ceil_div(images, box[0])
    for axis, size in zip(axes, box[1:], strict=True):
        count *= ceil_div(axis.out_size, size)
    return count


def slab_of(axes: Sequence[Axis], box: list[int]) -> list[int]:
    """Grow a box into a slab, which splits only the outermost axis, so its inputs are
    consecutive."""
    cut = _outermost(axes)
    axis = axes[cut]
    # Neighbouring slabs overlap by nearly a window, which should be a small part of each.
    overlap = (max(span.taps for span in axis.spans) - 1) * axis.tap_in_step + 1 - axis.in_step
    min_thickness = ceil_div(8 * overlap, max(1, axis.in_step)) * axis.out_step
    thickness = min(axis.out_size, max(box[cut + 1], min_thickness))
    return [*box[: cut + 1], thickness, *(each.out_size for each in axes[cut + 1 :])]


def bands(axes: Sequence[Axis], slab: list[int]) -> list[Band]:
    """The flat pixels that each slab of one image reads and writes."""
    if slab[0] > 1:  # With several images, scratch memory holds each one's whole plane.
        return [Band(0, prod(a.in_size for a in axes), 0, prod(a.out_size for a in axes))]
    cut = _outermost(axes)
    axis, inner, thickness = axes[cut], axes[cut + 1 :], slab[cut + 1]
    low, high = np.full(axis.out_size, axis.in_size), np.zeros(axis.out_size, int)
    for span in (span for span in axis.spans if span.taps):
        outputs = span.out + np.arange(span.outputs) * axis.out_step
        low[outputs] = span.first_input + np.arange(span.outputs) * axis.in_step
        high[outputs] = low[outputs] + (span.taps - 1) * axis.tap_in_step + 1
    in_row, out_row = prod(a.in_size for a in inner), prod(a.out_size for a in inner)
    found = []
    for start in range(0, axis.out_size, thickness):
        rows = slice(start, start + thickness)
        first, stop = int(low[rows].min()), int(high[rows].max())
        sizes = max(0, stop - first) * in_row, len(low[rows]) * out_row
        found.append(Band(first * in_row, sizes[0], start * out_row, sizes[1]))
    return found


def window_fields(images: int, axes: Sequence[Axis], box: list[int], planes: int = 1) -> Fields:
    def axis_fields(axis: Axis) -> Fields:
        # The interior first: it reads memory in order, and leaves the edges' inputs in cache.
        spans = sorted(axis.spans, key=lambda span: -span.outputs)
        return axis._asdict() | {"span_count": len(spans), "spans": np.array(spans, np.int64)}

    return {
        "images": images,
        "planes": planes,
        "axes": [axis_fields(axis) for axis in axes],
        "box": box,
    }


def _outermost(axes: Sequence[Axis]) -> int:
    return next((i for i, axis in enumerate(axes) if axis.in_size * axis.out_size > 1), 2)


def _spans(axis: Axis, first_output: int, taps: range, start: int) -> Iterator[Span]:
    """Split the outputs from `first_output` on wherever one of `taps` enters or leaves the input.

    The m-th tap of the q-th of these outputs reads `start + q * in_step + m * tap_in_step`.
    """
    count = ceil_div(axis.out_size - first_output, axis.out_step)
    crossings = (
        ceil_div(edge - start - m * axis.tap_in_step, axis.in_step)
        for m in range(len(taps))
        for edge in (0, axis.in_size)
    )
    for first, stop in pairwise(sorted({0, count, *(q for q in crossings if 0 < q < count)})):
        position = start + first * axis.in_step
        skipped = max(0, ceil_div(-position, axis.tap_in_step))
        valid_taps = taps[skipped : max(0, ceil_div(axis.in_size - position, axis.tap_in_step))]
        out = first_output + first * axis.out_step
        if valid_taps:
            yield Span(
                out,
                stop - first,
                valid_taps[0],
                len(valid_taps),
                position + skipped * axis.tap_in_step,
            )
        else:
            yield Span(out, stop - first, 0, 0, 0)
