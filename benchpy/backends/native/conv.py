"""Plans direct convolution: the panels of the weights, the boxes, and the tasks."""

from math import prod

from benchpy.backends.native import window
from benchpy.backends.native.kernels import (
    FLOAT_BYTES,
    Call,
    Fields,
    ceil_div,
    even_piece,
    kernels_for,
    l2_floats,
)
from benchpy.backends.native.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.conv import Conv
from benchpy.drivers.problem import Tensors
from benchpy.errors import Unsupported

# Enough tasks for a thread that falls behind to shed work in small steps.
_TASKS_PER_THREAD = 16
# Smaller boxes leave the regions at their edges too few pixels for whole tiles.
_FEWEST_BOX_PIXELS, _MOST_BOX_PIXELS = 96, 1024
# Waking a thread costs about as much as this many vector multiply-adds.
_LEAST_TASK_WORK = 8192
# The packed diff_dst of a box stays in L1.
_PACKED_FLOATS = 8192
# Clearing and adding up one more copy of the sums costs about as much as this many pixels.
_PART_COST_PIXELS = 48


def prepare(problem: Conv, _: Tensors, context: Context) -> Plan:
    if problem.alg == "wino":
        raise Unsupported("Case not supported: --alg=wino")
    planner = _Planner(problem, context)
    kernel = planner.weights_pass() if problem.dir.startswith("BWD_W") else planner.data_pass()
    name = "depthwise" if planner.depthwise else "direct"
    return planner.program.plan(f"{context.isa}:{name}", kernel)


class _Planner:
    """Channels are named as the kernel sees them: backward for data, its "in" is diff_dst."""

    def __init__(self, problem: Conv, context: Context) -> None:
        self.problem, self.context = problem, context
        self.kernels = kernels_for(context.isa)
        self.program = Program(problem, context)
        self.transposed = problem.dir == "BWD_D"
        self.groups, self.images = problem.groups, problem.shape.mb
        channels = problem.shape.src[1] // self.groups, problem.shape.dst[1] // self.groups
        self.in_channels, self.out_channels = channels[::-1] if self.transposed else channels
        self.depthwise = self.groups > 1 and channels == (1, 1)
        self.summed_channels = self.in_channels
        if self.depthwise:
            self.groups, self.in_channels, self.out_channels = 1, self.groups, self.groups
        vectors = ceil_div(self.out_channels, self.kernels.lanes)
        self.panel_vectors = even_piece(vectors, self.kernels.tile_vectors)
        self.panel_width = self.panel_vectors * self.kernels.lanes
        self.panels = self.groups * ceil_div(self.out_channels, self.panel_width)
        self.panel_size = prod(problem.kernel) * self.summed_channels * self.panel_width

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
        pixel_work = task_panels * self.panel_size // self.kernels.lanes
        task_panels = self.panels if pixels * pixel_work < _LEAST_TASK_WORK else task_panels
        box_pixels = pixels * ceil_div(self.panels, task_panels) // wanted
        box_pixels = max(
            min(box_pixels, _MOST_BOX_PIXELS), _FEWEST_BOX_PIXELS, _LEAST_TASK_WORK // pixel_work
        )
        box = window.box_of(self.images, axes, box_pixels * prod(axis.out_step for axis in axes))
        chunk = even_piece(self.summed_channels, self.summed_channels * room // self.panel_size)
        source, target = ("diff_dst", "diff_src") if self.transposed else ("src", "dst")
        fields = {
            "shape": self._shape(axes, box, task_panels),
            "channel_chunk": chunk,
            "in": self.program.data(source, "axb"),
            "weights": self.program.data("weights", self._weights_tag()),
            "bias": self.program.data("bias", "a"),
            "out": self.program.data(target, "axb"),
        }
        return self.kernels.bind("conv_run", fields)

    def weights_pass(self) -> Call:
        *outer, width = window.geometry(self.problem)
        few_channels = self.summed_channels < 2 * self.kernels.tile_rows
        axes = [each.tap_by_tap() for each in outer]
        axes.append(width.forward() if few_channels else width.tap_by_tap())
        box = window.box_of(self.images, axes, _PACKED_FLOATS // self.panel_width)
        parts, task_panels = self._split_sums(window.box_count(self.images, axes, box), prod(box))
        part_size = self.panels * (self.panel_size + self.panel_width)
        packed_size = self.context.threads * prod(box) * self.panel_width
        fields = {
            "shape": self._shape(axes, box, task_panels),
            "parts": parts,
            "src": self.program.data("src", "axb"),
            "diff_dst": self.program.data("diff_dst", "axb"),
            "diff_weights": self.program.data("diff_weights", self._weights_tag()),
            "diff_bias": self.program.data("diff_bias", "a"),
            "partials": self.context.scratch((parts - 1) * part_size * FLOAT_BYTES),
            "packed": self.context.scratch(packed_size * FLOAT_BYTES),
        }
        return self.kernels.bind("conv_weights_run", fields)

    def _split_sums(self, boxes: int, box_pixels: int) -> tuple[int, int]:
        """The parts of the boxes and the panels per task that let the last thread end first."""
        threads = self.context.threads
        fitting = even_piece(self.panels, l2_floats() // 2 // self.panel_size)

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

    def _shape(self, axes: list[window.Axis], box: list[int], task_panels: int) -> Fields:
        return {
            "window": window.window_fields(self.images, axes, box),
            "threads": self.context.threads,
            "depthwise": self.depthwise,
            "groups": self.groups,
            "in_channels": self.in_channels,
            "out_channels": self.out_channels,
            "panel_width": self.panel_width,
            "task_panels": task_panels,
        }

    def _weights_tag(self) -> str:
        """[group][panel][tap][in channel][panel_width]"""
        if self.depthwise:
            return f"Abcx{self.panel_width}a"
        group, panel, summed = ("a", "b", "c") if self.problem.shape.groups else ("", "a", "b")
        if self.transposed:
            panel, summed = summed, panel
        return f"{group}{panel.upper()}x{summed}{self.panel_width}{panel}"
