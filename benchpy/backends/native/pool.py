"""Plans pooling: which kernel reads the layout, its boxes, and the tables that it needs."""

from functools import reduce
from math import prod

import numpy as np

from benchpy.backends.native import window
from benchpy.backends.native.kernels import FLOAT_BYTES, Call, Fields, ceil_div, kernels_for, l2_floats
from benchpy.backends.native.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.pool import Pool
from benchpy.drivers.problem import Tensors
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout

_BOXES_PER_THREAD = 8
# Setting up a box costs about as much as moving a tenth of this.
_FEWEST_BOX_FLOATS = 1 << 14
# Prefetching gains up to 40% on tensors in memory, and loses up to 20% on those in cache.
_CACHED_BYTES = 16 << 20


def prepare(problem: Pool, _: Tensors, context: Context) -> Plan:
    planner = _Planner(problem, context)
    program = Program(problem, context)
    backward = problem.dir == "BWD_D"
    if backward and problem.alg == "max":
        # As in training, an earlier forward pass has noted where each maximum was.
        earlier = Program(problem, context)
        dst = context.scratch(Layout.from_tag(planner.tag, problem.shape.dst).size * FLOAT_BYTES)
        earlier.plan("", planner.bind(False, earlier.data("src", planner.tag), dst)).run()
    names = ("diff_dst", "diff_src") if backward else ("src", "dst")
    kernel = planner.bind(backward, *(program.data(name, planner.tag) for name in names))
    return program.plan(f"{planner.kernels.isa}:{planner.name}", kernel)


class _Planner:
    def __init__(self, problem: Pool, context: Context) -> None:
        self.problem, self.context = problem, context
        self.geometry = window.geometry(problem)
        self.kernels = kernels_for(context.isa)
        self.name, self.tag, self.channels = self._choose_kernel()
        if context.isa == "avx512" and self.channels <= self.kernels.lanes // 2:
            self.kernels = kernels_for("avx2")  # Half of each wide vector would idle.
        mb, ic = problem.shape.src[:2]
        self.images = mb * ceil_div(ic, self.channels)
        if self.name == "planar":
            self.images = ceil_div(mb * ic, self.channels)
        self.winner_bytes = 0
        if problem.alg == "max" and problem.dir != "FWD_I":
            self.winner_bytes = 1 if prod(problem.kernel) <= 256 else 4
        winners = self.images * prod(problem.shape.dst[2:]) * max(self.channels, self.kernels.lanes)
        self.winners = context.scratch(winners * self.winner_bytes)

    def bind(self, backward: bool, source: Array | None, target: Array | None) -> Call:
        if self.name == "global":
            return self._bind_global(backward, source, target)
        is_max = self.problem.alg == "max"
        axes = [each.backward(is_max) if backward else each.forward() for each in self.geometry]
        box = self._band_box(axes) if self.name == "planar" else self._box(axes)
        kind = f"POOL_{'MAX' if is_max else 'AVERAGE'}{'_BACKWARD' if backward else ''}"
        fields: Fields = {
            "window": window.window_fields(self.images, axes, box),
            "threads": self.context.threads,
            "pass": getattr(self.kernels.lib, kind),
            "prefetches": self.name != "planar" and self.problem.bytes_moved() > _CACHED_BYTES,
            "channels": self.channels,
            "in": source,
            "out": target,
            "scales": None if is_max else np.tile(self._scales(), box[0]),
            "winners": self.winners,
            "winner_bytes": self.winner_bytes,
        }
        if self.name != "planar":
            return self.kernels.bind("pool_run", fields)
        bands = _bands(axes, box)
        size = max(inputs + outputs for _, inputs, _, outputs in bands) * box[0] * self.channels
        fields = {
            "pool": fields,
            "planes": prod(self.problem.shape.src[:2]),
            "bands": np.array(bands, np.int64),
            "band_count": len(bands),
            "scratch": self.context.scratch(self.context.threads * size * FLOAT_BYTES),
            "scratch_size": size,
        }
        return self.kernels.bind("planar_pool_run", fields)

    def _bind_global(self, backward: bool, source: Array | None, target: Array | None) -> Call:
        size, lanes = prod(self.problem.shape.src[2:]), self.kernels.lanes
        fields = {
            "threads": self.context.threads,
            "backward": backward,
            "planes": prod(self.problem.shape.src[:2]),
            "size": size,
            "task_planes": ceil_div(2 * _FEWEST_BOX_FLOATS, size * lanes) * lanes,
            "scale": self._scales()[0],
            "in": source,
            "out": target,
        }
        return self.kernels.bind("global_pool_run", fields)

    def _choose_kernel(self) -> tuple[str, str, int]:
        """Its name, the tag that it reads, and the channels in a pixel as it sees them."""
        shape = self.problem.shape
        given = [Layout.from_tag(self.problem.tag, each) for each in (shape.src, shape.dst)]
        block = given[0].digits[1][0].unit
        last = ("channels_last", "axb", shape.ic)
        is_global = self.problem.alg != "max" and all(each.is_global for each in self.geometry)
        planar = ("global" if is_global else "planar", "abx", self.kernels.lanes)
        for choice in (planar, last, ("blocked", f"aBx{block}b", block)):
            if all(each.same_places(Layout.from_tag(choice[1], each.shape)) for each in given):
                return choice
        return last

    def _box(self, axes: list[window.Axis]) -> list[int]:
        """A box's edges are pooled last, and should find their inputs still in L2."""
        inputs, outputs = prod(a.in_size for a in axes), prod(a.out_size for a in axes)
        total = self.images * (inputs + outputs) * self.channels
        share = total // (self.context.threads * _BOXES_PER_THREAD)
        floats = max(_FEWEST_BOX_FLOATS, min(share, l2_floats() // 2))
        pixels = floats * outputs // ((inputs + outputs) * self.channels)
        return window.box_of(self.images, axes, max(pixels, 4))

    def _band_box(self, axes: list[window.Axis]) -> list[int]:
        """A box cut only along the outermost axis, so that its inputs are consecutive too."""
        cut = _outermost(axes)
        axis = axes[cut]
        box = self._box(axes)
        box[cut + 2 :] = [each.out_size for each in axes[cut + 1 :]]
        # Neighbouring bands overlap by nearly a window, which should be a small part of each.
        overlap = max(0, (max(span.taps for span in axis.spans) - 1) * axis.tap_in_step + 1 - axis.in_step)
        least = ceil_div(8 * overlap, max(1, axis.in_step)) * axis.out_step
        box[cut + 1] = min(axis.out_size, max(box[cut + 1], least))
        return box

    def _scales(self) -> Array:
        """One over the divisor, for each pixel of a dst plane."""
        divisors = [np.full(each.dst, float(each.kernel)) for each in self.geometry]
        if self.problem.alg == "avg_np":
            for counts, each in zip(divisors, self.geometry, strict=True):
                for span in each.forward().spans:
                    counts[span.out : span.out + span.outputs] = span.taps
        return np.asarray(1 / reduce(np.multiply.outer, divisors), np.float32).ravel()


def _outermost(axes: list[window.Axis]) -> int:
    return next((i for i, axis in enumerate(axes) if axis.in_size * axis.out_size > 1), 2)


def _bands(axes: list[window.Axis], box: list[int]) -> list[tuple[int, int, int, int]]:
    """For each box of one image, the `Band` of api.h."""
    cut = _outermost(axes)
    axis, inner = axes[cut], axes[cut + 1 :]
    low, high = np.full(axis.out_size, axis.in_size), np.zeros(axis.out_size, int)
    for span in (span for span in axis.spans if span.taps):
        outputs = span.out + np.arange(span.outputs) * axis.out_step
        low[outputs] = span.first_input + np.arange(span.outputs) * axis.in_step
        high[outputs] = low[outputs] + (span.taps - 1) * axis.tap_in_step + 1
    starts = np.arange(0, axis.out_size, box[cut + 1])
    in_row, out_row = prod(a.in_size for a in inner), prod(a.out_size for a in inner)
    limits = zip(np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts), starts, strict=True)
    return [
        (
            int(first) * in_row,
            max(0, int(stop - first)) * in_row,
            int(out) * out_row,
            min(box[cut + 1], axis.out_size - int(out)) * out_row,
        )
        for first, stop, out in limits
    ]
