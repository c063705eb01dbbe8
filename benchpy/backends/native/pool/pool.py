"""Plans pooling: which kernel suits the layout and the window, and what it needs."""

from abc import ABC, abstractmethod
from functools import reduce
from math import prod

import numpy as np

from benchpy.backends.native.common import window
from benchpy.backends.native.common.kernels import (
    FLOAT_BYTES,
    Call,
    Fields,
    balanced_size,
    ceil_div,
    kernels_at_most,
    kernels_for,
    l2_floats,
    scratch,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.drivers.pool import Pool
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout

_TASKS_PER_THREAD = 8
# Setting up a task costs about as much as moving a tenth of this.
_MIN_TASK_FLOATS = 1 << 14
# Prefetching gains up to 40% on tensors in memory, and loses up to 20% on those in cache.
_CACHED_BYTES = 16 << 20
# A band stays in L1 from one strip to the next.
_BAND_FLOATS = 1 << 13
_MIN_BAND_STEPS = 12


def prepare(problem: Pool, _: Tensors, context: Context) -> Plan:
    kernel = _choose_kernel(problem, context)
    backward = problem.dir == "BWD_D"
    if backward and problem.alg == "max":
        # As in training, an earlier, untimed forward pass records the argmax.
        earlier = Program(problem, context)
        dst = scratch(context, Layout.from_tag(kernel.tag, problem.shape.dst).size * FLOAT_BYTES)
        earlier.plan("", kernel.bind(False, earlier.data("src", kernel.tag), dst)).run()
    program = Program(problem, context)
    names = ("diff_dst", "diff_src") if backward else ("src", "dst")
    call = kernel.bind(backward, *(program.data(name, kernel.tag) for name in names))
    return program.plan(f"{kernel.kernels.isa}:{kernel.name}", call)


def _choose_kernel(problem: Pool, context: Context) -> "_Kernel":
    shape, geometry = problem.shape, window.geometry(problem)
    given = [Layout.from_tag(problem.tag, each) for each in (shape.src, shape.dst)]

    def matches_tag(tag: str) -> bool:
        return all(each.matches_tag(tag) for each in given)

    if matches_tag("abx"):
        if problem.alg != "max" and all(each.is_global for each in geometry):
            return _Global(problem, context)
        if _Strips.supports(geometry, kernels_for(context.isa).lanes):
            return _Strips(problem, context)
        return _Planar(problem, context)
    block = given[0].channel_block
    # The maximum of an empty window is not zero, and so must not reach a block's padding.
    dirties_padding = (
        problem.alg == "max"
        and shape.ic % (block or 1)
        and not all(each.always_overlaps for each in geometry)
    )
    if block and matches_tag(f"aBx{block}b") and not dirties_padding:
        return _ChannelsLast(problem, context, block, "blocked", f"aBx{block}b")
    return _ChannelsLast(problem, context, shape.ic, "channels_last", "axb")


class _Kernel(ABC):
    name: str
    tag = "abx"

    def __init__(self, problem: Pool, context: Context) -> None:
        self.problem, self.context = problem, context
        self.kernels = kernels_for(context.isa)
        self.geometry = window.geometry(problem)
        self.planes = prod(problem.shape.src[:2])
        self.is_max = problem.alg == "max"
        self.keeps_argmax = self.is_max and problem.dir != "FWD_I"

    @abstractmethod
    def bind(self, backward: bool, source: Array | None, target: Array | None) -> Call: ...

    def common_fields(self, backward: bool, source: Array | None, target: Array | None) -> Fields:
        name = f"POOL_{'MAX' if self.is_max else 'AVERAGE'}{'_BACKWARD' if backward else ''}"
        kind = getattr(self.kernels.lib, name)
        return {"threads": self.context.threads, "pass": kind, "in": source, "out": target}

    def task_floats(self) -> int:
        """How much a task should read and write. All of it fits in L2."""
        share = (
            bytes_moved(self.problem) // FLOAT_BYTES // self.context.threads // _TASKS_PER_THREAD
        )
        return max(_MIN_TASK_FLOATS, min(share, l2_floats() // 2))

    def scales(self, *axes: window.Geometry) -> Array | None:
        """One over the divisor of an average along these axes, for each of their outputs."""
        if self.is_max:
            return None
        divisors = [np.full(axis.dst, float(axis.kernel)) for axis in axes]
        if self.problem.alg == "avg_np":
            for counts, axis in zip(divisors, axes, strict=True):
                for span in axis.forward().spans:
                    counts[span.out : span.out + span.outputs] = span.taps
        return np.asarray(1 / reduce(np.multiply.outer, divisors), np.float32).ravel()


class _Global(_Kernel):
    """pool_global.c"""

    name = "global"

    def bind(self, backward: bool, source: Array | None, target: Array | None) -> Call:
        size, lanes = prod(self.problem.shape.src[2:]), self.kernels.lanes
        fields = self.common_fields(backward, source, target) | {
            "planes": self.planes,
            "size": size,
            "task_planes": ceil_div(self.task_floats(), size * lanes) * lanes,
            "scale": self.scales(*self.geometry),
        }
        return self.kernels.bind("global_pool_run", fields)


class _Strips(_Kernel):
    """pool_strips.c"""

    name = "strips"

    @staticmethod
    def supports(geometry: list[window.Geometry], lanes: int) -> bool:
        depth, height, width = geometry
        return (
            depth == window.NO_AXIS
            and (width.kernel, width.stride) in ((3, 1), (3, 2), (2, 2))
            and (height.kernel, height.stride, height.gap, width.gap)
            == (width.kernel, width.stride, 1, 1)
            and height.always_overlaps
            and width.always_overlaps
            and min(2 * width.dst, 2 * width.src // width.stride) > lanes
        )

    def __init__(self, problem: Pool, context: Context) -> None:
        super().__init__(problem, context)
        _, self.height, self.width = self.geometry
        self.argmax = None
        if self.keeps_argmax:
            # The kernel loads whole vectors, which can start before a row or end after it.
            margin, pitch = 4 * self.kernels.lanes, max(self.width.dst, self.kernels.lanes)
            size = self.planes * self.height.dst * pitch
            self.argmax = scratch(context, size + 2 * margin)[margin:]

    def bind(self, backward: bool, source: Array | None, target: Array | None) -> Call:
        height, width = self.height, self.width
        steps = ceil_div(height.src + height.padding, height.stride) if backward else height.dst
        step_floats = width.stride * width.src + width.dst
        band_steps = balanced_size(steps, max(_MIN_BAND_STEPS, _BAND_FLOATS // step_floats))
        fields = self.common_fields(backward, source, target) | {
            "kernel": width.kernel,
            "stride": width.stride,
            "top": height.padding,
            "left": width.padding,
            "planes": self.planes,
            "src_height": height.src,
            "src_width": width.src,
            "dst_height": height.dst,
            "dst_width": width.dst,
            "steps": steps,
            "band_steps": band_steps,
            "task_bands": ceil_div(self.task_floats(), band_steps * step_floats),
            "row_scales": self.scales(height),
            "column_scales": self.scales(width),
            "argmax": self.argmax,
        }
        return self.kernels.bind("strip_pool_run", fields)


class _ChannelsLast(_Kernel):
    """pool.c"""

    def __init__(self, problem: Pool, context: Context, channels: int, name: str, tag: str) -> None:
        super().__init__(problem, context)
        self.channels, self.name, self.tag = channels, name, tag
        self.kernels = kernels_at_most(context.isa, channels)
        self.argmax_bytes = 0
        if self.keeps_argmax:
            self.argmax_bytes = 1 if prod(problem.kernel) <= 256 else 4
        pixels = self.images * prod(problem.shape.dst[2:])
        self.argmax = scratch(
            context, pixels * max(channels, self.kernels.lanes) * self.argmax_bytes
        )

    @property
    def images(self) -> int:
        return self.problem.shape.mb * ceil_div(self.problem.shape.ic, self.channels)

    def bind(self, backward: bool, source: Array | None, target: Array | None) -> Call:
        axes = self.axes(backward)
        fields = self.common_fields(backward, source, target) | self.fields(axes, self.box(axes))
        fields["prefetches"] = bytes_moved(self.problem) > _CACHED_BYTES
        return self.kernels.bind("pool_run", fields)

    def axes(self, backward: bool) -> list[window.Axis]:
        return [
            each.backward(self.is_max) if backward else each.forward() for each in self.geometry
        ]

    def box(self, axes: list[window.Axis]) -> list[int]:
        inputs, outputs = prod(a.in_size for a in axes), prod(a.out_size for a in axes)
        pixels = self.task_floats() * outputs // ((inputs + outputs) * self.channels)
        return window.box_of(self.images, axes, max(pixels, 4))

    def fields(self, axes: list[window.Axis], box: list[int]) -> Fields:
        scales = self.scales(*self.geometry)
        return {
            "window": window.window_fields(self.images, axes, box),
            "channels": self.channels,
            "scales": None if scales is None else np.tile(scales, box[0]),
            "argmax": self.argmax,
            "argmax_bytes": self.argmax_bytes,
            "lowest": self.problem.lowest,
        }


class _Planar(_ChannelsLast):
    """pool_planar.c"""

    def __init__(self, problem: Pool, context: Context) -> None:
        super().__init__(problem, context, kernels_for(context.isa).lanes, "planar", "abx")

    @property
    def images(self) -> int:
        return ceil_div(self.planes, self.channels)

    def bind(self, backward: bool, source: Array | None, target: Array | None) -> Call:
        axes = self.axes(backward)
        box = window.slab_of(axes, self.box(axes))
        bands = window.bands(axes, box)
        size = max(band.inputs + band.outputs for band in bands) * box[0] * self.channels
        fields = {
            "pool": self.common_fields(backward, source, target) | self.fields(axes, box),
            "planes": self.planes,
            "bands": np.array(bands, np.int64),
            "band_count": len(bands),
            "scratch": scratch(self.context, self.context.threads * size * FLOAT_BYTES),
            "scratch_size": size,
        }
        return self.kernels.bind("planar_pool_run", fields)
