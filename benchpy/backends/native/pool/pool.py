"""Plans pooling: which kernel suits the layout and the window, and what it needs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import reduce
from math import prod

import numpy as np

from benchpy.backends.native.common import window
from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    FLOAT_BYTES,
    Call,
    Fields,
    balanced_size,
    ceil_div,
    kernels_at_most,
    kernels_for,
    l2_floats,
    outgrows_caches,
    round_up,
    scratch,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.drivers.pool import Pool
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import DATA_TYPES, Array
from benchpy.tensors.layout import Layout

_TASKS_PER_THREAD = 8
# Setting up a task costs about as much as moving a tenth of this.
_MIN_TASK_FLOATS = 1 << 14
# A band stays in L1 from one strip to the next.
_BAND_FLOATS = 1 << 13
_MIN_BAND_STEPS = 12
# Scattering one gradient takes as long as comparing about this many vectors.
_TAPS_PER_SCATTERED_LANE = 4


def prepare(problem: Pool, _: Tensors, context: Context) -> Plan:
    kernel = _choose_kernel(problem, context)
    backward = problem.dir == "BWD_D"
    if backward and problem.alg == "max":
        # As in training, an earlier, untimed forward pass records the argmax.
        earlier = Program(problem, context)
        dst = Layout.from_tag(kernel.tag, problem.shape.dst)
        unused = {"data": earlier.floats(dst.size), "type": kernel.kernels.type_of("f32")}
        src = earlier.source("src", earlier.layout("src", kernel.tag))
        earlier.plan("", kernel.bind(False, src, unused)).run()
    program = Program(problem, context)
    source, target = ("diff_dst", "diff_src") if backward else ("src", "dst")
    call = kernel.bind(
        backward,
        program.source(source, program.layout(source, kernel.tag)),
        program.target(target, program.layout(target, kernel.tag), may_stream=False),
    )
    return program.plan(f"{kernel.kernels.isa}:{kernel.name}", call)


def _choose_kernel(problem: Pool, context: Context) -> "_Kernel":
    shape, geometry = problem.shape, window.geometry(problem)
    given = [Layout.from_tag(problem.tag, each) for each in (shape.src, shape.dst)]

    def matches_tag(tag: str) -> bool:
        return all(each.matches_tag(tag) for each in given)

    if matches_tag("abx") and not (matches_tag("axb") and shape.ic > 1):
        if problem.alg != "max" and all(each.is_global for each in geometry):
            return _Global(problem, context)
        if set(problem.dt) == {"f32"} and _Strips.supports(
            geometry, kernels_for(context.isa).lanes
        ):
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
    def bind(self, backward: bool, source: Fields, target: Fields) -> Call: ...

    def common_fields(self, backward: bool, source: Fields, target: Fields) -> Fields:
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

    def bind(self, backward: bool, source: Fields, target: Fields) -> Call:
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

    def bind(self, backward: bool, source: Fields, target: Fields) -> Call:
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
        size = min(DATA_TYPES[each].nbytes(1) for each in problem.dt)
        self.kernels = kernels_at_most(context.isa, channels, size)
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

    def bind(self, backward: bool, source: Fields, target: Fields) -> Call:
        if backward and self.scatters:
            return self.bind_scatter(source, target, self.channels)
        axes = self.axes(backward)
        fields = self.common_fields(backward, source, target) | self.fields(axes, self.box(axes))
        # Prefetching gains up to 40% on tensors in memory, and loses up to 20% on those in cache.
        fields["prefetches"] = outgrows_caches(bytes_moved(self.problem) * 3 // 2)
        function = "byte_pool_run" if self._suits_bytes(source, target) else "pool_run"
        return self.kernels.bind(function, fields)

    def _suits_bytes(self, source: Fields, target: Fields) -> bool:
        """Only AVX-512 can load part of a dword quickly."""
        is_wide = self.channels >= FLOAT_BYTES * self.kernels.lanes
        return (
            self.problem.dt[0] in ("s8", "u8")
            and source["type"] == target["type"]
            and (self.kernels.isa == "avx512" or self.channels % FLOAT_BYTES == 0 or is_wide)
            and prod(self.problem.kernel) <= self.kernels.lib.MAX_BYTE_TAPS
        )

    @property
    def scatters(self) -> bool:
        """Whether gathering would take so many comparisons that scattering is faster."""
        lanes = min(self.planes if self.tag == "abx" else self.channels, self.kernels.lanes)
        is_wide = prod(self.problem.kernel) > _TAPS_PER_SCATTERED_LANE * max(lanes, 4)
        return self.is_max and is_wide and all(each.always_overlaps for each in self.geometry)

    def bind_scatter(self, source: Fields, target: Fields, pixel_step: int) -> Call:
        sizes = [each.src for each in self.geometry]
        pixels = [prod(each.dst for each in self.geometry), prod(sizes)]

        def flat(positions: Iterable[Array]) -> Array:
            scaled = (each * prod(sizes[axis + 1 :]) for axis, each in enumerate(positions))
            return np.asarray(reduce(np.add.outer, scaled), np.int32).ravel()

        pool = {"channels": self.channels, "argmax": self.argmax, "argmax_bytes": self.argmax_bytes}
        fields = {
            "pool": self.common_fields(True, source, target) | pool,
            "images": self.images,
            "all_lanes": self.planes if self.tag == "abx" else self.images * self.channels,
            "out_pixels": pixels[0],
            "in_pixels": pixels[1],
            "lane_steps": pixels if self.tag == "abx" else [1, 1],
            "pixel_step": pixel_step,
            "corners": flat(np.arange(x.dst) * x.stride - x.padding for x in self.geometry),
            "taps": flat(np.arange(x.kernel) * x.gap for x in self.geometry),
        }
        if target["type"] != self.kernels.type_of("f32"):
            floats = pixels[1] * (self.kernels.lanes if pixel_step > 1 else 1)
            fields["sums"] = scratch(self.context, self.context.threads * floats * FLOAT_BYTES)
        return self.kernels.bind("scatter_pool_run", fields)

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

    def bind(self, backward: bool, source: Fields, target: Fields) -> Call:
        if backward and self.scatters:
            return self.bind_scatter(source, target, 1)
        axes = self.axes(backward)
        box = window.slab_of(axes, self.box(axes))
        bands = window.bands(axes, box)
        size = max(band.inputs + band.outputs for band in bands) * box[0] * self.channels
        size = round_up(size, CACHE_LINE_FLOATS) + CACHE_LINE_FLOATS
        fields = {
            "pool": self.common_fields(backward, source, target) | self.fields(axes, box),
            "planes": self.planes,
            "bands": np.array(bands, np.int64),
            "band_count": len(bands),
            "scratch": scratch(self.context, self.context.threads * size * FLOAT_BYTES),
            "scratch_size": size,
        }
        return self.kernels.bind("planar_pool_run", fields)
