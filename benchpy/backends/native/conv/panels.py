"""How the direct kernels split the output channels into panels, and lay out their tensors."""

from math import prod

from benchpy.backends.native.common import window
from benchpy.backends.native.common.kernels import (
    Fields,
    balanced_size,
    ceil_div,
    kernels_at_most,
    kernels_for,
)
from benchpy.backends.native.conv import bands, groups
from benchpy.backends.native.conv.program import ConvProgram
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.tensors.layout import Layout

# Smaller boxes leave the regions at their edges too few pixels for whole tiles.
MIN_BOX_PIXELS = 96
# The median ratio of real time to time at peak, on the layers that Winograd's costs were fitted to.
_DATA_SLOWNESS, _WEIGHTS_SLOWNESS = 1.6, 2.0
# With one vector in a row, a tile loads a value for each multiply-add.
_NARROW_SLOWNESS = 1.4


def sums_across_lanes(problem: Weighted, lanes: int) -> bool:
    """Very few output channels leave a vector mostly empty, so input channels fill it instead."""
    inputs, outputs = problem.group_channels
    is_long = inputs * prod(problem.kernel) >= 8 * lanes
    return 2 * outputs <= lanes and inputs % lanes == 0 and is_long


class ConvPanels:
    """Channels are named as the kernel sees them: backward by data, its "in" is diff_dst."""

    def __init__(
        self, problem: Weighted, context: Context, per_dword: int = 1, merged: int = 1
    ) -> None:
        """`per_dword` input channels share 32 bits: 1 for floats, 2 for words, 4 for bytes.

        `merged` groups count as one.
        """
        self.problem, self.context = problem, context
        self.program, self.has_dwords = ConvProgram(problem, context), per_dword > 1
        self.merged, self.groups, self.images = merged, problem.groups // merged, problem.shape.mb
        inputs, self.out_channels = (each * merged for each in problem.group_channels)
        self.in_channels = ceil_div(inputs, per_dword)
        self.planes = 1 if inputs % per_dword else groups.planes(problem, merged)
        kernels = kernels_for(context.isa)
        dots = not (problem.is_for_weights or per_dword > 1) and sums_across_lanes(
            problem, kernels.lanes
        )
        self.arrangement = "DOTS" if dots else "BROADCAST"
        # A narrower build may lack the CPU's dot products.
        keeps_width = dots or per_dword > 1
        self.kernels = kernels if keeps_width else kernels_at_most(context.isa, self.out_channels)
        unit = 1 if dots else self.kernels.lanes
        vectors = ceil_div(self.out_channels, unit)
        # As wide as the register tile, unless that leaves threads without a task.
        pixels = self.images * prod(axis.output for axis in problem.shape.axes)
        pieces = self.groups * vectors * ceil_div(pixels + 1, MIN_BOX_PIXELS)
        widest = min(self.kernels.tile_vectors, max(2, pieces // context.threads))
        self.width = balanced_size(vectors, widest) * unit
        self.count = self.groups * ceil_div(self.out_channels, self.width)
        self.size = prod(problem.kernel) * self.in_channels * self.width

    @property
    def is_pointwise(self) -> bool:
        axes = self.problem.shape.axes
        has_one_tap = all(a.kernel == 1 and a.padding == 0 and a.right_padding <= 0 for a in axes)
        return has_one_tap and self.images > 0

    def cycles(self) -> float:
        """An estimate, on the scale of those in winograd_costs.py."""
        filled = self.groups * self.out_channels / (self.count * self.width)
        at_peak = self.problem.ops() / (4 * self.kernels.lanes * filled * self.context.threads)
        slowness = _WEIGHTS_SLOWNESS if self.problem.is_for_weights else _DATA_SLOWNESS
        return at_peak * slowness * (_NARROW_SLOWNESS if self.width <= self.kernels.lanes else 1)

    def plan(self, function: str, fields: Fields) -> Plan:
        return self.program.plan(f"{self.kernels.isa}:direct", self.kernels.bind(function, fields))

    @property
    def pixel_size(self) -> int:
        """The dwords of input channels in a pixel."""
        return self.in_channels * (1 if self.planes > 1 else self.groups)

    @property
    def converts_input(self) -> bool:
        return self.program.specs[self.problem.data_names[0]].dtype != "f32"

    def banded_input(self, window: Fields) -> Fields:
        name = self.problem.data_names[0]
        source = self.program.source(name, self.layout(name))
        return bands.banded_input(self.program, source, window, self.pixel_size)

    def layout(self, name: str) -> Layout:
        """The layout of src, dst or a gradient of either."""
        return self.program.layout(name, groups.tag(self.problem, name, self.planes))

    def operands(self, window: Fields) -> Fields:
        """The tensors of a forward or backward-by-data pass."""
        program, target = self.program, self.problem.data_names[1]
        epilogue = program.fused_epilogue(target, self.layout(target))
        summed_block = self.kernels.lanes if self.arrangement == "DOTS" else 1
        return {
            "in": self.banded_input(window),
            "weights": program.data("weights", self.weights_tag(summed_block)),
            "bias": program.bias(),
            "epilogue": epilogue,
            "out": None if epilogue else program.buffer(target, self.layout(target)),
        }

    def shape(self, axes: list[window.Axis], box: list[int], task_panels: int) -> Fields:
        return {
            "window": window.window_fields(self.images, axes, box, self.planes),
            "threads": self.context.threads,
            "groups": self.groups,
            "in_channels": self.in_channels,
            "out_channels": self.out_channels,
            "panel_width": self.width,
            "task_panels": task_panels,
        }

    def weights_tag(self, summed_block: int = 1) -> str:
        """[group][panel][tap][block of input channels][panel_width][input channel]"""
        group, panel, summed = ("a", "b", "c") if self.problem.shape.groups else ("", "a", "b")
        if self.problem.swaps_channels:
            panel, summed = summed, panel
        if summed_block > 1:
            blocks = f"{self.width}{panel}{summed_block}{summed}"
            return f"{group}{panel.upper()}x{summed.upper()}{blocks}"
        return f"{group}{panel.upper()}x{summed}{self.width}{panel}"
