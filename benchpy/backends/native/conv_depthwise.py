"""Plans conv_depthwise.c: the layout, the boxes and the parts."""

from math import prod

from benchpy.backends.native import conv_totals, window
from benchpy.backends.native.kernels import ceil_div, kernels_at_most, kernels_for, round_up
from benchpy.backends.native.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.conv import Conv

# The edges of a box come after its interior, and should find their inputs still in L2.
_BOX_FLOATS = 1 << 15
_TASKS_PER_THREAD = 8
# One cache line, so that a few rows of a plane fit L1.
_USUAL_BLOCK = 16


def serves(problem: Conv, context: Context) -> bool:
    """Whether several groups fill a vector. Narrow vectors have no quick way to copy a lane."""
    (size, outputs), lanes = problem.group_channels, kernels_for(context.isa).lanes
    fits = lanes >= 8 and lanes % size == 0 and size < lanes
    return problem.groups > 1 and size == outputs and (size == 1 or fits)


def prepare(problem: Conv, context: Context) -> Plan:
    size, all_channels = problem.group_channels[0], problem.shape.ic
    block = _block(problem, size)
    channels, tag = (block, f"aBx{block}b") if block else (all_channels, "axb")
    kernels, program = kernels_at_most(context.isa, channels), Program(problem, context)
    blocks, images = ceil_div(all_channels, channels), problem.shape.mb
    geometry = window.geometry(problem)
    axes = [each.backward() if problem.dir == "BWD_D" else each.forward() for each in geometry]
    pixels, tasks = images * prod(a.out_size for a in axes), context.threads * _TASKS_PER_THREAD
    box_pixels = min(_BOX_FLOATS // channels, max(pixels * blocks // tasks, _BOX_FLOATS // 8 // channels))
    box = window.box_of(images, axes, max(box_pixels, axes[-1].out_size))
    summed, lane = "bc" if problem.dir == "BWD_D" else "cb"
    groups = round_up(channels, kernels.lanes) // size
    weights_tag = f"A{lane.upper()}x{summed}{groups}a{size}{lane}"
    if problem.is_for_weights:
        names, kind = ("src", "diff_dst"), kernels.lib.DEPTHWISE_WEIGHTS
        parts = max(1, min(window.box_count(images, axes, box), ceil_div(tasks, blocks)))
        totals = conv_totals.fields(program, program.data("diff_weights", weights_tag), parts)
    else:
        names, kind = problem.data_names, kernels.lib.DEPTHWISE_DATA
        totals = {"weights": program.data("weights", weights_tag), "bias": program.data("bias", "a")}
    fields = {
        "window": window.window_fields(images, axes, box, blocks),
        "threads": context.threads,
        "pass": kind,
        "channels": channels,
        "group_size": size,
        "all_channels": all_channels,
        "in": program.data(names[0], tag),
        "out": program.data(names[1], tag),
        "totals": totals,
    }
    name = "depthwise" if size == 1 else "small_groups"
    return program.plan(f"{kernels.isa}:{name}", kernels.bind("depthwise_run", fields))


def _block(problem: Conv, group_size: int) -> int:
    """The channels of a block, or 0 for channels last. A layout that is asked for decides."""
    specs = problem.tensors()
    for name in ("src", "diff_src", "dst", "diff_dst"):
        if name in specs and (layout := specs[name].layout):
            if layout.lies_as("axb"):
                return 0
            if layout.channel_block in (8, 16) and layout.channel_block >= group_size:
                return layout.channel_block
    return _USUAL_BLOCK
