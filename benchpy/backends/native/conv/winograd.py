"""Plans Winograd convolution: lays out the tensors and the scratch memory for a chosen scheme."""

from math import prod

import numpy as np

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Fields,
    ceil_div,
    kernels_for,
    l2_floats,
    outgrows_caches,
    round_up,
)
from benchpy.backends.native.conv import groups
from benchpy.backends.native.conv.program import ConvProgram
from benchpy.backends.native.conv.winograd_costs import Scheme
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.drivers.base.weighted import Weighted
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout

_IN, _WEIGHTS, _OUT = range(3)


def prepare(problem: Weighted, scheme: Scheme, context: Context) -> Plan:
    planner = _WinogradPlanner(problem, scheme, context)
    impl = f"{context.isa}:{scheme.name}"
    return planner.weights_pass(impl) if problem.is_for_weights else planner.data_pass(impl)


class _WinogradPlanner:
    def __init__(self, problem: Weighted, scheme: Scheme, context: Context) -> None:
        self.problem, self.scheme, self.context = problem, scheme, context
        self.kernels = kernels_for(context.isa)
        self.program = ConvProgram(problem, context)
        self.grids = [fold.grids() for fold in scheme.folds]
        self.planes = groups.planes(problem)
        self.common = {
            "threads": context.threads,
            "groups": problem.groups,
            "nonzero": self._nonzero() if scheme.nonzero_share < 1 else None,
            "block_tiles": scheme.block_tiles,
            "panel_width": scheme.panel_width,
            "set_panels": scheme.set_width // scheme.panel_width,
        }

    def data_pass(self, impl: str) -> Plan:
        scheme, (source, target) = self.scheme, self.problem.data_names
        columns = round_up(scheme.columns, scheme.set_width)
        floats = scheme.points * (
            scheme.depth * columns + scheme.block_tiles * (scheme.depth + scheme.set_width)
        )
        epilogue, bias = (
            self.program.fused_epilogue(target, self._layout(target)),
            self.program.bias(),
        )
        prefetches = self.problem.groups == 1 and self.program.specs[target].dtype == "f32"
        fields = self.common | {
            "prefetches_pixels": prefetches and floats <= 1.25 * l2_floats(),
            "in": self._activations(source, _IN),
            "weights": self._weights("weights"),
            "out": self._activations(
                target, _OUT, epilogue, merges_phases=bias is None and not epilogue
            ),
            "bias": bias,
            "epilogue": epilogue,
            "filters": self.program.zeros(
                self.problem.groups * scheme.points * scheme.depth * columns
            ),
            "transformed_in": self._matrices(scheme.block_tiles, scheme.depth),
            "products": self._matrices(scheme.block_tiles, scheme.set_width),
        }
        transform_filters = self.kernels.bind("winograd_filters_run", fields)
        convolve = self.kernels.bind("winograd_run", fields)
        if self.problem.tensors()["weights"].layout:
            return self.program.plan(impl, transform_filters, convolve)
        transform_filters()  # Weights with the tag `any` are transformed once, ahead of the runs.
        return self.program.plan(impl, convolve)

    def weights_pass(self, impl: str) -> Plan:
        scheme, diff_weights = self.scheme, self._weights("diff_weights")
        fields = self.common | {
            "task_rows": scheme.task_rows,
            "src": self._activations(self.problem.data_names[0], _IN),
            "diff_dst": self._activations(self.problem.data_names[1], _OUT),
            "diff_weights": diff_weights,
            "totals": self.program.totals(diff_weights["data"], scheme.parts),
            "transformed_in": self._matrices(scheme.block_tiles, scheme.task_rows),
            "transformed_diff_dst": self._matrices(scheme.block_tiles, scheme.set_width),
            "sums": self._matrices(scheme.task_rows, scheme.set_width),
        }
        return self.program.plan(impl, self.kernels.bind("winograd_weights_run", fields))

    def _nonzero(self) -> Array:
        tables = (fold.nonzero() for fold in self.scheme.folds)
        return np.ascontiguousarray(np.einsum("ad,bh,cw->abcdhw", *tables), np.uint8)

    def _layout(self, name: str) -> Layout:
        return self.program.layout(name, groups.tag(self.problem, name, self.planes))

    def _activations(
        self, name: str, side: int, epilogue: Fields | None = None, merges_phases: bool = True
    ) -> Fields:
        spec, layout = self.program.specs[name], self._layout(name)
        pitches = _pitches(layout)
        channels = spec.shape[1] // self.problem.groups
        is_large = spec.role.is_written and outgrows_caches(bytes_moved(self.problem))
        return {
            **({"data": epilogue["dst"]} if epilogue else self.program.source(name, layout)),
            "streams": is_large and not epilogue and channels % CACHE_LINE_FLOATS == 0,
            "images": spec.shape[0],
            "image_step": pitches[0],
            "repeats": 1,
            "channels": channels,
            "group_step": layout.offset(1, channels),
            "axes": self._axes(side, pitches[2:], channels if merges_phases else 0),
        }

    def _weights(self, name: str) -> Fields:
        """The weights as [group][tap][input][output], with the channels as the kernel sees them."""
        forward, backward = ("axcb", "axbc") if self.problem.shape.groups else ("xba", "xab")
        tag, (inputs, outputs) = (
            backward if self.problem.swaps_channels else forward,
            self.problem.group_channels,
        )
        shape, rank = self.problem.weights_shape, len(self.problem.kernel)
        return {
            "data": self.program.data(name, tag),
            "images": 1,
            "repeats": inputs,
            "repeat_step": outputs,
            "channels": outputs,
            "group_step": prod(shape) // self.problem.groups,
            "axes": self._axes(_WEIGHTS, _pitches(Layout.from_tag(tag, shape))[-rank:]),
        }

    def _axes(self, side: int, pitches: list[int], run: int = 0) -> list[Fields]:
        pitches = [0] * (3 - len(pitches)) + pitches
        return [
            grids[side].fields(fold.tiling.points, pitches[axis], run)
            for axis, fold, grids in zip(
                self.scheme.order, self.scheme.folds, self.grids, strict=True
            )
        ]

    def _matrices(self, rows: int, columns: int) -> Fields:
        """Scratch matrices, padded so that rows and points do not conflict in a few cache sets."""
        pitch = round_up(columns, self.kernels.lanes)
        if pitch % 128 == 0:
            pitch += CACHE_LINE_FLOATS
        point_step = (ceil_div(rows * pitch, CACHE_LINE_FLOATS) | 1) * CACHE_LINE_FLOATS
        thread_step = self.scheme.points * point_step
        return {
            "data": self.program.zeros(self.context.threads * thread_step),
            "thread_step": thread_step,
            "point_step": point_step,
            "pitch": pitch,
        }


def _pitches(layout: Layout) -> list[int]:
    return [blocks[0].stride for blocks in layout.dim_blocks]
