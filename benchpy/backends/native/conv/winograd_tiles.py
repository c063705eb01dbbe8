"""Recasts each axis of a convolution as tiles of a short correlation with stride 1.

Strides, dilation and long kernels fold into the channels. Taps whose inputs are a whole number of
output steps apart make up one short filter. Each such filter is a *phase*: another set of
channels, which reads the same tensor from another start. Backward for data, the outputs between
two strides are phases too.
"""

from collections.abc import Iterator
from math import gcd
from typing import NamedTuple

import numpy as np

from benchpy.backends.native.common.kernels import Fields, ceil_div
from benchpy.backends.native.common.window import Geometry
from benchpy.tensors.dtypes import Array


class Tiling(NamedTuple):
    """F(outputs, taps). With one of each, every tap is a phase and nothing is transformed."""

    outputs: int = 1
    taps: int = 1

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    def __str__(self) -> str:
        return f"{self.outputs}x{self.taps}"


# The tilings that winograd_lines.c has instances for.
TILINGS = [Tiling(n + 1 - r, r) for n in (4, 5, 6) for r in range(2, n)]
TILINGS += [Tiling(n + 1 - r, r) for n in (7, 8) for r in range(3, n - 1)]


class Grid(NamedTuple):
    """Pixel i of a tile, in a phase, is `starts[tile] + phases[phase] + i * step`."""

    size: int
    starts: Array
    phases: Array
    length: int
    step: int

    def fields(self, points: int, pitch: int, run: int = 0) -> Fields:
        """The TiledAxis struct, for pixels that are `pitch` floats apart.

        A phase is contiguous with the next if that starts `run` floats later and has the same
        pixels inside the tensor. A `run` of 0 keeps all phases separate.
        """
        firsts = np.add.outer(self.starts, self.phases)
        positions = firsts[..., None] + np.arange(self.length) * self.step
        inside = (positions >= 0) & (positions < self.size)
        first, count = inside.argmax(axis=-1), inside.sum(axis=-1)
        extents = np.stack([firsts * pitch, first, first + count, np.ones_like(first)], axis=-1)
        for phase in np.flatnonzero(np.diff(self.phases) * pitch == run)[::-1] if run else ():
            is_alike = (inside[:, phase] == inside[:, phase + 1]).all(axis=-1)
            extents[:, phase, 3] += np.where(is_alike, extents[:, phase + 1, 3], 0)
        return {
            "points": points,
            "length": self.length,
            "step": self.step * pitch,
            "tiles": len(self.starts),
            "phases": len(self.phases),
            "extents": extents.astype(np.int64),
        }


class FoldedAxis(NamedTuple):
    """One axis under one tiling. If `transposed`, "in" is diff_dst and "out" is diff_src."""

    axis: Geometry
    tiling: Tiling
    transposed: bool

    @classmethod
    def choices(cls, axis: Geometry, transposed: bool) -> Iterator["FoldedAxis"]:
        """The tilings worth trying for this axis, starting with the untransformed one."""
        plain = cls(axis, Tiling(), transposed)
        yield plain
        for tiling in TILINGS:
            # Of the filter lengths that need equally many phases, all but the shortest add zeros.
            if ceil_div(plain.short_taps, ceil_div(plain.short_taps, tiling.taps)) == tiling.taps:
                yield cls(axis, tiling, transposed)

    @property
    def tap_step(self) -> int:
        """From one tap of a short filter to the next."""
        return self.axis.stride // gcd(self.axis.stride, self.axis.gap)

    @property
    def dst_step(self) -> int:
        """From one dst pixel of a tile to the next."""
        return self.axis.gap // gcd(self.axis.stride, self.axis.gap)

    @property
    def short_taps(self) -> int:
        return ceil_div(self.axis.kernel, self.tap_step)

    @property
    def in_phases(self) -> int:
        return len(self._first_taps())

    @property
    def out_phases(self) -> int:
        return self.axis.stride if self.transposed else 1

    @property
    def tiles(self) -> int:
        span = self._span()
        whole, rest = divmod(len(span), self.tiling.outputs * self.dst_step)
        return whole * self.dst_step + min(rest, self.dst_step)

    def grids(self) -> tuple[Grid, Grid, Grid]:
        """The grids of the input, the weights and the output."""
        axis, (outputs, taps), points = self.axis, self.tiling, self.tiling.points
        first_taps, src_step = np.array(self._first_taps()), self.dst_step * axis.stride
        span = np.array(self._span())
        starts = span[(span - span[0]) // self.dst_step % outputs == 0]
        src_starts, none = starts * axis.stride - axis.padding, np.zeros(1, int)
        if not self.transposed:
            return (
                Grid(axis.src, src_starts, first_taps * axis.gap, points, src_step),
                Grid(axis.kernel, first_taps, none, taps, self.tap_step),
                Grid(axis.dst, starts, none, outputs, self.dst_step),
            )
        # The filters are flipped. A pixel that no tap reaches gets a tap index past the end of the
        # kernel, whose weight reads as zero.
        last_taps = first_taps + (taps - 1) * self.tap_step
        tap, between = np.divmod(np.arange(axis.stride), axis.stride // self.tap_step)
        out_taps = np.where(between, axis.kernel, tap)
        return (
            Grid(
                axis.dst, starts, -last_taps // self.tap_step * self.dst_step, points, self.dst_step
            ),
            Grid(axis.kernel, last_taps, out_taps, taps, -self.tap_step),
            Grid(axis.src, src_starts, tap * axis.gap + between, outputs, src_step),
        )

    def nonzero(self) -> Array:
        """For each point and phase, whether its filter can be other than zero.

        The point 0 takes only a filter's first tap, and infinity only its last.
        """
        _, weights, _ = self.grids()
        nonzero = np.ones((self.tiling.points, len(weights.starts), len(weights.phases)), bool)
        firsts = np.add.outer(weights.starts, weights.phases)
        nonzero[0] = firsts < weights.size
        if self.tiling.points % 2 == 0:
            nonzero[-1] = firsts + (weights.length - 1) * weights.step < weights.size
        return np.asarray(nonzero.any(axis=1) if self.transposed else nonzero.any(axis=2))

    def _first_taps(self) -> list[int]:
        kernel, step = self.axis.kernel, self.tap_step
        chunks = range(0, kernel, self.tiling.taps * step)
        if self.transposed:
            return list(chunks)
        return [tap for first in chunks for tap in range(first, min(first + step, kernel))]

    def _span(self) -> range:
        """The dst pixels that the tiles cover. Backward, all those whose phases reach src."""
        axis = self.axis
        if not self.transposed:
            return range(axis.dst)
        last_phase = (self.tap_step - 1) * axis.gap + axis.stride // self.tap_step - 1
        first = ceil_div(axis.padding - last_phase, axis.stride)
        return range(first, (axis.src - 1 + axis.padding) // axis.stride + 1)
