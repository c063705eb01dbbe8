"""Plans conv.c, the direct forward and backward-by-data passes: the boxes and the tasks."""

from math import prod

from benchpy.backends.native.common import window
from benchpy.backends.native.common.kernels import (
    balanced_size,
    ceil_div,
    l2_floats,
    per_thread,
    round_up,
)
from benchpy.backends.native.conv import bands
from benchpy.backends.native.conv.panels import MIN_BOX_PIXELS, ConvPanels
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted

# Enough tasks that other threads can steal small amounts from one that falls behind.
_TASKS_PER_THREAD = 16
_MAX_BOX_PIXELS = 1024
# Waking a thread costs about as much as this many vector multiply-adds.
_MIN_TASK_WORK = 8192
# Multiply-adds per float moved, below which a pointwise convolution is memory bound.
_MEMORY_BOUND_INTENSITY = 160
# A task's weights share L2 with its pixels, and maybe with the core's other thread. On Ice Lake
# they slow it by a third once they fill 30% of the cache, and up to twofold at 45%.
_WEIGHT_SETS_IN_L2 = 4


def prepare(problem: Weighted, context: Context) -> Plan:
    panels = ConvPanels(problem, context)
    return plan(panels, f"{panels.kernels.isa}:direct")


def plan(panels: ConvPanels, impl: str) -> Plan:
    problem, context = panels.problem, panels.context
    geometry = window.geometry(problem)
    axes = [each.backward() if problem.is_transposed else each.forward() for each in geometry]
    pixels = panels.images * prod(axis.out_size for axis in axes)
    room, wanted = l2_floats() // _WEIGHT_SETS_IN_L2, context.threads * _TASKS_PER_THREAD
    # Panels are split among tasks only if they outgrow the cache, or pixels are too few.
    sets = ceil_div(context.threads * 4, max(1, pixels // MIN_BOX_PIXELS))
    task_panels = balanced_size(
        panels.count, min(room // panels.size, ceil_div(panels.count, sets))
    )
    if panels.planes > 1:
        task_panels = min(task_panels, panels.count // panels.groups)
    pixel_work = task_panels * panels.size // panels.kernels.lanes
    task_panels = panels.count if pixels * pixel_work < _MIN_TASK_WORK else task_panels
    box_pixels = pixels * ceil_div(panels.count, task_panels) // wanted
    fewest = min(MIN_BOX_PIXELS, box_pixels * _TASKS_PER_THREAD)
    box_pixels = max(min(box_pixels, _MAX_BOX_PIXELS), fewest, _MIN_TASK_WORK // pixel_work, 1)
    box_pixels *= prod(axis.out_step for axis in axes)
    if panels.converts_input:
        box_pixels = min(
            box_pixels, max(MIN_BOX_PIXELS, bands.most_outputs(axes, panels.pixel_size))
        )
    box = window.box_of(panels.images, axes, box_pixels)
    shape = panels.shape(axes, box, task_panels)
    fields = panels.operands(shape["window"])
    chunk = balanced_size(panels.in_channels, panels.in_channels * room // panels.size)
    chunk = round_up(chunk, panels.kernels.lanes if panels.arrangement == "DOTS" else 1)
    if panels.has_dwords or (fields["epilogue"] and panels.planes > 1):
        chunk = panels.in_channels
    is_chunked = chunk < panels.in_channels
    intensity = (
        panels.in_channels * panels.out_channels / (panels.in_channels + panels.out_channels)
    )
    is_product = panels.is_pointwise and panels.arrangement == "BROADCAST" and panels.planes == 1
    if is_chunked and fields["epilogue"]:
        sums = prod(box) * panels.groups * panels.out_channels
        fields["sums"] = per_thread(context, context.threads, sums)
    fields |= {
        "shape": shape,
        "arrangement": getattr(panels.kernels.lib, panels.arrangement),
        "channel_chunk": chunk,
        "is_memory_bound": is_product and intensity < _MEMORY_BOUND_INTENSITY and not is_chunked,
    }
    return panels.program.plan(impl, panels.kernels.bind("conv_run", fields))
