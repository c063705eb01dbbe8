"""Plans the direct kernels for the gradients of weights and bias: the boxes, parts and tasks."""

from itertools import product
from math import prod

from benchpy.backends.native.common import window
from benchpy.backends.native.common.kernels import (
    Fields,
    balanced_size,
    ceil_div,
    l2_floats,
    round_up,
)
from benchpy.backends.native.conv import bands
from benchpy.backends.native.conv.panels import MIN_BOX_PIXELS, ConvPanels
from benchpy.backends.native.matmul import instructions
from benchpy.backends.native.matmul.instructions import BF16_PAIRS
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted

# The packed diff_dst of a box stays in L1. With few in channels, longer sums matter more.
_PACKED_FLOATS, _MAX_PACKED_FLOATS, _FEW_IN_CHANNELS = 8192, 32768, 64
# Clearing and adding up one more copy of the sums costs about as much as this many pixels.
_PART_COST_PIXELS = 48
# The pixels of a box, and the CHUNK of conv_pointwise.c.
_POINTWISE_PIXELS, _POINTWISE_CHUNK = 96, 48
# Packing a float takes as long as this many vector multiply-adds.
_PACKING_COST = 1.5
# The slowdown when a task's sums do not fit L2.
_SPILLING_COST = 1.3


def prepare(problem: Weighted, context: Context) -> Plan:
    panels = ConvPanels(problem, context)
    if _can_pair(panels) and panels.images % 2 == 0:
        panels.images //= 2  # Each image of the second half is the partner of one of the first.
    return _pointwise(panels) if panels.is_pointwise else _any_window(panels)


def _any_window(panels: ConvPanels) -> Plan:
    *outer, width = window.geometry(panels.problem)
    few_channels = panels.in_channels < 2 * panels.kernels.tile_rows
    axes = [each.tap_by_tap() for each in outer]
    axes.append(width.forward() if few_channels else width.tap_by_tap())
    floats = _MAX_PACKED_FLOATS if panels.in_channels <= _FEW_IN_CHANNELS else _PACKED_FLOATS
    if _can_pair(panels):  # The products are faster, so loading the sums weighs more.
        floats = max(floats, 2 * _PACKED_FLOATS)
    pixels = panels.images * prod(axis.out_size for axis in axes)
    # Boxes must be small enough to divide evenly among threads that share a panel.
    for_each_thread = ceil_div(pixels, 3 * ceil_div(panels.context.threads, panels.count) - 2)
    fitting = min(floats, l2_floats() // 4) // panels.width
    if panels.converts_input:
        fitting = min(fitting, max(MIN_BOX_PIXELS, 2 * bands.most_outputs(axes, panels.pixel_size)))
    box = window.box_of(panels.images, axes, min(fitting, max(for_each_thread, _PART_COST_PIXELS)))
    parts, task_panels = _split_sums(panels, window.box_count(panels.images, axes, box), prod(box))
    fields = _gradients(panels, axes, box, task_panels, parts, prod(box) * panels.width)
    fields["src"] = panels.banded_input(fields["shape"]["window"]) | {
        "partner": _partner(panels, 0)
    }
    # With few channels, a region may end in the middle of a row, and so in the middle of a pair.
    fields["products"] = _products(panels, pairs_pixels=not few_channels and box[-1] > 1)
    return panels.plan("conv_weights_run", fields)


def _pointwise(panels: ConvPanels) -> Plan:
    axes = [each.forward() for each in window.geometry(panels.problem)]
    box = window.box_of(panels.images, axes, _POINTWISE_PIXELS)
    boxes, threads = window.box_count(panels.images, axes, box), panels.context.threads
    per_group = panels.count // panels.groups

    def duration(split: tuple[int, int, int]) -> float:
        parts, rows, task_panels = split
        tasks = (
            panels.groups * ceil_div(panels.in_channels, rows) * ceil_div(per_group, task_panels)
        )
        columns = task_panels * panels.width
        pixels = ceil_div(boxes, parts) * prod(box) + (_PART_COST_PIXELS if parts > 1 else 0)
        fits = rows * columns + prod(box) * (rows + columns) <= l2_floats() * 0.7
        work = rows * columns + _PACKING_COST * panels.kernels.lanes * (rows + columns)
        return ceil_div(parts * tasks, threads) * pixels * work * (1 if fits else _SPILLING_COST)

    splits = product(
        range(1, min(boxes, threads) + 1),
        {round_up(ceil_div(panels.in_channels, 1 << i), 16) for i in range(8)},
        {ceil_div(per_group, 1 << i) for i in range(8)},
    )
    parts, rows, task_panels = min(splits, key=duration)
    packed = prod(box) * (task_panels * panels.width + round_up(rows, _POINTWISE_CHUNK))
    fields = _gradients(panels, axes, box, task_panels, parts, packed) | {"task_rows": rows}
    name = panels.problem.data_names[0]
    fields["src"] = {
        "tensor": panels.program.source(name, panels.layout(name)),
        "partner": _partner(panels, 0),
    }
    return panels.plan("pointwise_weights_run", fields | {"products": _products(panels)})


def _can_pair(panels: ConvPanels) -> bool:
    # The kernels of a narrower build lack the instruction.
    has_width = panels.kernels.isa == panels.context.isa
    a_type, b_type = panels.problem.product_types()
    return instructions.for_floats(panels.context, a_type, b_type, has_width) is BF16_PAIRS


def _products(panels: ConvPanels, pairs_pixels: bool = True) -> int:
    pairs = _partner(panels, 0) or (pairs_pixels and _can_pair(panels))
    return int(panels.kernels.lib.BF16_PAIRS if pairs else panels.kernels.lib.FLOATS)


def _partner(panels: ConvPanels, operand: int) -> int:
    """How far it is from a value of src (0) or diff_dst (1) to its partner; 0 if it has none."""
    if panels.images == panels.problem.shape.mb:
        return 0
    return panels.layout(panels.problem.data_names[operand]).offset(0, panels.images)


def _gradients(
    panels: ConvPanels,
    axes: list[window.Axis],
    box: list[int],
    task_panels: int,
    parts: int,
    packed: int,
) -> Fields:
    # The lanes beyond the last channel hold zero times src, which is NaN if src is not finite.
    diff_weights = panels.program.data("diff_weights", panels.weights_tag(), dirties_padding=True)
    diff_dst = panels.problem.data_names[1]
    return {
        "shape": panels.shape(axes, box, task_panels),
        "diff_dst": panels.program.source(diff_dst, panels.layout(diff_dst)),
        "diff_dst_partner": _partner(panels, 1),
        "totals": panels.program.totals(diff_weights, parts),
        "packed": panels.program.floats(panels.context.threads * packed),
        "packed_size": packed,
    }


def _split_sums(panels: ConvPanels, boxes: int, box_pixels: int) -> tuple[int, int]:
    """Choose the number of parts and the panels per task that minimize the estimated time."""
    threads = panels.context.threads
    fitting = balanced_size(panels.count, l2_floats() // 2 // panels.size)
    fitting = min(fitting, panels.count // panels.planes)

    def duration(split: tuple[int, int]) -> int:
        parts, task_panels = split
        rounds = ceil_div(parts * ceil_div(panels.count, task_panels), threads)
        pixels = ceil_div(boxes, parts) * box_pixels + (_PART_COST_PIXELS if parts > 1 else 0)
        # Each task reads src again, which costs about an eighth of a panel.
        return rounds * pixels * (8 * task_panels + 1)

    sizes = sorted({balanced_size(panels.count, fitting >> halvings) for halvings in range(12)})
    splits = [
        (parts, size) for parts in range(1, max(1, min(boxes, threads)) + 1) for size in sizes
    ]
    return min(splits, key=duration)
