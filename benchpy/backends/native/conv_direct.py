"""Plans direct convolution: the panels of the weights, the boxes, and the tasks."""

from itertools import product
from math import prod

from benchpy.backends.native import conv_groups, conv_totals, window
from benchpy.backends.native.kernels import (
    Call,
    Fields,
    ceil_div,
    even_piece,
    kernels_at_most,
    kernels_for,
    l2_floats,
    round_up,
)
from benchpy.backends.native.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.conv import Conv
from benchpy.tensors.dtypes import Array

# Enough tasks for a thread that falls behind to shed work in small steps.
_TASKS_PER_THREAD = 16
# Smaller boxes leave the regions at their edges too few pixels for whole tiles.
_FEWEST_BOX_PIXELS, _MOST_BOX_PIXELS = 96, 1024
# Waking a thread costs about as much as this many vector multiply-adds.
_LEAST_TASK_WORK = 8192
# The packed diff_dst of a box stays in L1. With few in channels, longer sums matter more.
_PACKED_FLOATS, _MOST_PACKED_FLOATS, _FEW_IN_CHANNELS = 8192, 32768, 64
# Clearing and adding up one more copy of the sums costs about as much as this many pixels.
_PART_COST_PIXELS = 48
_POINTWISE_PIXELS = 96
# Of a pass for data and for weights: the median time over that at the peak, in the same fit.
_SLOWNESS = (1.6, 2.0)
# Multiply-adds per float moved, below which a pointwise convolution waits for memory.
_LIGHT_WORK = 96
# Packing a float takes as long as this many vector multiply-adds.
_PACKING_COST = 1.5


def cycles(problem: Conv, context: Context) -> float:
    """An estimate, on the scale of those in winograd_costs.py."""
    planner = _Planner(problem, context)
    filled = planner.groups * planner.out_channels / (planner.panels * planner.panel_width)
    at_peak = problem.ops() / (4 * planner.kernels.lanes * filled * context.threads)
    # With one vector in a row, a tile has too few sums to hide their latency.
    is_narrow = planner.panel_width <= planner.kernels.lanes
    return at_peak * _SLOWNESS[problem.is_for_weights] * (1.4 if is_narrow else 1)


def prepare(problem: Conv, context: Context) -> Plan:
    planner = _Planner(problem, context)
    if not problem.is_for_weights:
        kernel = planner.data_pass()
    elif _is_pointwise(problem):
        kernel = planner.pointwise_weights_pass()
    else:
        kernel = planner.weights_pass()
    return planner.program.plan(f"{planner.kernels.isa}:direct", kernel)


def _is_pointwise(problem: Conv) -> bool:
    axes = problem.shape.axes
    has_one_tap = all(a.kernel == 1 and a.padding == 0 and a.right_padding <= 0 for a in axes)
    return has_one_tap and problem.shape.mb > 0


class _Planner:
    """Channels are named as the kernel sees them: backward for data, its "in" is diff_dst."""

    def __init__(self, problem: Conv, context: Context) -> None:
        self.problem, self.context = problem, context
        self.program = Program(problem, context)
        self.transposed = problem.dir == "BWD_D"
        self.groups, self.images = problem.groups, problem.shape.mb
        self.in_channels, self.out_channels = problem.group_channels
        self.planes = conv_groups.planes(problem)
        kernels = kernels_for(context.isa)
        # A vector of very few out channels is mostly empty; one of in channels is full.
        self.dots = (
            not problem.is_for_weights
            and 2 * self.out_channels <= kernels.lanes
            and self.in_channels % kernels.lanes == 0
            and self.in_channels * prod(problem.kernel) >= 8 * kernels.lanes
        )
        self.kernels = kernels if self.dots else kernels_at_most(context.isa, self.out_channels)
        unit = 1 if self.dots else self.kernels.lanes
        vectors = ceil_div(self.out_channels, unit)
        self.panel_width = even_piece(vectors, self.kernels.tile_vectors) * unit
        self.panels = self.groups * ceil_div(self.out_channels, self.panel_width)
        self.panel_size = prod(problem.kernel) * self.in_channels * self.panel_width

    def data_pass(self) -> Call:
        geometry = window.geometry(self.problem)
        axes = [each.backward() if self.transposed else each.forward() for each in geometry]
        pixels = self.images * prod(axis.out_size for axis in axes)
        room, wanted = l2_floats() // 2, self.context.threads * _TASKS_PER_THREAD
        # Panels are split among tasks only if they outgrow the cache, or pixels are too few.
        sets = ceil_div(self.context.threads * 4, max(1, pixels // _FEWEST_BOX_PIXELS))
        task_panels = even_piece(
            self.panels, min(room // self.panel_size, ceil_div(self.panels, sets))
        )
        if self.planes > 1:
            task_panels = min(task_panels, self.panels // self.groups)
        pixel_work = task_panels * self.panel_size // self.kernels.lanes
        task_panels = self.panels if pixels * pixel_work < _LEAST_TASK_WORK else task_panels
        box_pixels = pixels * ceil_div(self.panels, task_panels) // wanted
        box_pixels = max(
            min(box_pixels, _MOST_BOX_PIXELS), _FEWEST_BOX_PIXELS, _LEAST_TASK_WORK // pixel_work
        )
        box = window.box_of(self.images, axes, box_pixels * prod(axis.out_step for axis in axes))
        chunk = even_piece(self.in_channels, self.in_channels * room // self.panel_size)
        work = self.in_channels * self.out_channels / (self.in_channels + self.out_channels)
        source, target = self.problem.data_names
        fields = {
            "shape": self._shape(axes, box, task_panels),
            "channel_chunk": round_up(chunk, self.kernels.lanes if self.dots else 1),
            "dots": self.dots,
            "is_light": _is_pointwise(self.problem) and not self.dots and self.planes == 1 and work < _LIGHT_WORK,
            "in": self._activations(source),
            "weights": self.program.data("weights", self._weights_tag()),
            "bias": self.program.data("bias", "a"),
            "out": self._activations(target),
        }
        return self.kernels.bind("conv_run", fields)

    def weights_pass(self) -> Call:
        *outer, width = window.geometry(self.problem)
        few_channels = self.in_channels < 2 * self.kernels.tile_rows
        axes = [each.tap_by_tap() for each in outer]
        axes.append(width.forward() if few_channels else width.tap_by_tap())
        floats = _MOST_PACKED_FLOATS if self.in_channels <= _FEW_IN_CHANNELS else _PACKED_FLOATS
        box = window.box_of(self.images, axes, min(floats, l2_floats() // 4) // self.panel_width)
        parts, task_panels = self._split_sums(window.box_count(self.images, axes, box), prod(box))
        fields = self._gradients(axes, box, task_panels, parts, prod(box) * self.panel_width)
        return self.kernels.bind("conv_weights_run", fields)

    def pointwise_weights_pass(self) -> Call:
        axes = [each.forward() for each in window.geometry(self.problem)]
        box = window.box_of(self.images, axes, _POINTWISE_PIXELS)
        boxes, threads = window.box_count(self.images, axes, box), self.context.threads
        panels = self.panels // self.groups

        def duration(split: tuple[int, int, int]) -> float:
            parts, rows, task_panels = split
            tasks = self.groups * ceil_div(self.in_channels, rows) * ceil_div(panels, task_panels)
            columns = task_panels * self.panel_width
            pixels = ceil_div(boxes, parts) * prod(box) + (parts > 1) * _PART_COST_PIXELS
            fits = rows * columns + prod(box) * (rows + columns) <= l2_floats() * 0.7
            work = rows * columns + _PACKING_COST * self.kernels.lanes * (rows + columns)
            return ceil_div(parts * tasks, threads) * pixels * work * (1 if fits else 1.3)

        chunk = 8 * self.kernels.tile_rows
        splits = product(
            range(1, min(boxes, threads) + 1),
            {round_up(ceil_div(self.in_channels, 1 << i), 16) for i in range(8)},
            {ceil_div(panels, 1 << i) for i in range(8)},
        )
        parts, rows, task_panels = min(splits, key=duration)
        packed = prod(box) * (task_panels * self.panel_width + round_up(rows, chunk))
        fields = self._gradients(axes, box, task_panels, parts, packed) | {"task_rows": rows}
        return self.kernels.bind("pointwise_weights_run", fields)

    def _gradients(
        self, axes: list[window.Axis], box: list[int], task_panels: int, parts: int, packed: int
    ) -> Fields:
        diff_weights = self.program.data("diff_weights", self._weights_tag())
        return {
            "shape": self._shape(axes, box, task_panels),
            "src": self._activations("src"),
            "diff_dst": self._activations("diff_dst"),
            "totals": conv_totals.fields(self.program, diff_weights, parts),
            "packed": self.program.floats(self.context.threads * packed),
            "packed_size": packed,
        }

    def _split_sums(self, boxes: int, box_pixels: int) -> tuple[int, int]:
        """The parts of the boxes and the panels per task that let the last thread end first."""
        threads = self.context.threads
        fitting = even_piece(self.panels, l2_floats() // 2 // self.panel_size)
        fitting = min(fitting, self.panels // self.planes)

        def duration(split: tuple[int, int]) -> int:
            parts, task_panels = split
            rounds = ceil_div(parts * ceil_div(self.panels, task_panels), threads)
            pixels = ceil_div(boxes, parts) * box_pixels + (parts > 1) * _PART_COST_PIXELS
            # Each task reads src again, which costs about an eighth of a panel.
            return rounds * pixels * (8 * task_panels + 1)

        sizes = sorted({even_piece(self.panels, fitting >> halvings) for halvings in range(12)})
        splits = [
            (parts, size) for parts in range(1, max(1, min(boxes, threads)) + 1) for size in sizes
        ]
        return min(splits, key=duration)

    def _activations(self, name: str) -> Array | None:
        return self.program.data(name, conv_groups.tag(self.problem, name))

    def _shape(self, axes: list[window.Axis], box: list[int], task_panels: int) -> Fields:
        return {
            "window": window.window_fields(self.images, axes, box, self.planes),
            "threads": self.context.threads,
            "groups": self.groups,
            "in_channels": self.in_channels,
            "out_channels": self.out_channels,
            "panel_width": self.panel_width,
            "task_panels": task_panels,
        }

    def _weights_tag(self) -> str:
        """[group][panel][tap][in channel][panel_width]"""
        group, panel, summed = ("a", "b", "c") if self.problem.shape.groups else ("", "a", "b")
        if self.transposed:
            panel, summed = summed, panel
        if self.dots:
            blocks = f"{self.panel_width}{panel}{self.kernels.lanes}{summed}"
            return f"{group}{panel.upper()}x{summed.upper()}{blocks}"
        return f"{group}{panel.upper()}x{summed}{self.panel_width}{panel}"
