"""Plans conv_depthwise.c: the layout, the boxes and the parts."""

from math import prod

from benchpy.backends.native.common import window
from benchpy.backends.native.common.epilogue import fits_registers
from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    ceil_div,
    kernels_at_most,
    kernels_for,
    round_up,
)
from benchpy.backends.native.conv import bands, groups
from benchpy.backends.native.conv.program import ConvProgram
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.tensors.dtypes import FLOATS

# A box's edges are computed after its interior. At this size their inputs are still in L2.
_BOX_FLOATS = 1 << 15
_TASKS_PER_THREAD = 8
# The default channel block is one cache line of f32, so that a few rows of a plane fit in L1.
_DEFAULT_BLOCK = 16
_WIDE_BLOCK, _TINY_PLANE = 64, 200
_WIDEST_BLOCK, _TINY_BATCH = 1024, 16
# With so many blocks, the padding of the last matters little.
_LEAST_BLOCKS = 16
# The kernel widths and strides with instances of their own. Groups have only the first two, and the
# weights' gradient the first three.
_UNROLLED_WINDOWS = ((3, 1), (3, 2), (5, 1), (7, 1))


def supports(problem: Weighted, context: Context) -> bool:
    """Whether the convolution is depthwise, or its groups are small enough to share a vector.

    Small groups need a fast lane permute, which vectors of under 8 lanes lack.
    """
    (size, outputs), lanes = problem.group_channels, kernels_for(context.isa).lanes
    fits = lanes >= 8 and lanes % size == 0 and size < lanes
    return problem.groups > 1 and size == outputs and (size == 1 or fits)


def prepare(problem: Weighted, context: Context) -> Plan:
    size, all_channels = problem.group_channels[0], problem.shape.ic
    block = _block(problem, size)
    channels, tag = (block, f"aBx{block}b") if block else (all_channels, "axb")
    kernels, program = kernels_at_most(context.isa, channels), ConvProgram(problem, context)
    blocks, images = ceil_div(all_channels, channels), problem.shape.mb
    geometry = window.geometry(problem)
    axes = [each.backward() if problem.is_transposed else each.forward() for each in geometry]
    whole_lines = _as_one_span(problem, geometry[-1])
    if whole_lines:
        axes[-1] = axes[-1]._replace(spans=[whole_lines])
    pixels, tasks = images * prod(a.out_size for a in axes), context.threads * _TASKS_PER_THREAD
    box_pixels = min(
        _BOX_FLOATS // channels, max(pixels * blocks // tasks, _BOX_FLOATS // 8 // channels)
    )
    box = window.box_of(images, axes, max(box_pixels, axes[-1].out_size))
    summed, lane = "bc" if problem.swaps_channels else "cb"
    block_groups = round_up(channels, kernels.lanes) // size
    weights_tag = f"A{lane.upper()}x{summed}{block_groups}a{size}{lane}"
    source, target = problem.data_names
    if problem.is_for_weights:
        kind, epilogue = kernels.lib.DEPTHWISE_WEIGHTS, {}
        parts = max(1, min(window.box_count(images, axes, box), ceil_div(tasks, blocks)))
        totals = program.totals(program.data("diff_weights", weights_tag), parts)
    else:
        kind = kernels.lib.DEPTHWISE_DATA
        epilogue = program.fused_epilogue(target, program.layout(target, tag))
        totals = {
            "weights": program.data("weights", weights_tag),
            "bias": program.bias(),
        }
    layout, box_size = program.layout(target, tag), 0
    dtype, *others = {program.specs[name].dtype for name in (source, target)}
    in_registers = not epilogue or fits_registers(problem, target)
    is_whole = size == 1 and channels % kernels.lanes == 0
    if others or not (dtype in FLOATS and is_whole and in_registers):
        dtype = "f32"
    if not in_registers or program.specs[target].dtype != dtype:
        box_size = round_up(prod(box) * channels, CACHE_LINE_FLOATS)
    out = program.floats(context.threads * box_size) if box_size else epilogue.get("dst")
    sliding = window.window_fields(images, axes, box, blocks)
    data = program.source(source, program.layout(source, tag))
    fields = {
        "window": sliding,
        "threads": context.threads,
        "pass": kind,
        "channels": channels,
        "group_size": size,
        "whole_lines": bool(whole_lines),
        "all_channels": all_channels,
        "in": bands.banded_input(program, data, sliding, channels, dtype),
        "out": program.buffer(target, layout) if out is None else out,
        "diff_dst": program.source(target, layout) if problem.is_for_weights else {},
        "epilogue": epilogue,
        "box_size": box_size,
        "totals": totals,
    }
    name = "depthwise" if size == 1 else "small_groups"
    return program.plan(f"{kernels.isa}:{name}", kernels.bind("depthwise_run", fields))


def _as_one_span(problem: Weighted, width: window.Geometry) -> window.Span | None:
    """One span for the whole width, if the kernel can skip this window's padding itself.

    Otherwise the columns at the edges become separate regions, which are slow.
    """
    transposed = problem.is_transposed
    windows = 2 if problem.group_channels[0] > 1 else 3 if problem.is_for_weights else 4
    is_unrolled = (width.kernel, width.stride) in _UNROLLED_WINDOWS[:windows]
    if not is_unrolled or width.gap > 1 or (transposed and width.stride > 1):
        return None
    inputs, outputs, left, tap = width.src, width.dst, width.padding, 0
    if transposed:
        inputs, outputs, left, tap = outputs, inputs, width.kernel - 1 - left, width.kernel - 1
    right = (outputs - 1) * width.stride + width.kernel - inputs - left
    fits = max(left, right) <= width.kernel // 2
    return window.Span(0, outputs, tap, width.kernel, -left) if fits else None


def _block(problem: Weighted, group_size: int) -> int:
    """The channel block, or 0 for channels last. A layout that the problem fixes decides."""
    specs = problem.tensors()
    if groups.has_separate_bias_gradient(problem):
        return 0
    for name in ("src", "diff_src", "dst", "diff_dst"):
        if name in specs and (layout := specs[name].layout):
            if layout.matches_tag("axb"):
                return 0
            if layout.channel_block in (8, 16) and layout.channel_block >= group_size:
                return layout.channel_block
    if 2 * problem.shape.ic <= _DEFAULT_BLOCK:  # Most of a block would be padding.
        return 0
    # A tiny plane is too little work for a region of its own.
    pixels, channels = prod(problem.shape.src[2:]), problem.shape.ic
    if pixels * problem.shape.mb < _TINY_BATCH and channels >= _LEAST_BLOCKS * _WIDEST_BLOCK:
        return _WIDEST_BLOCK
    wastes_little = channels % _WIDE_BLOCK == 0 or channels >= _LEAST_BLOCKS * _WIDE_BLOCK
    if pixels < _TINY_PLANE and wastes_little:
        return _WIDE_BLOCK
    # With a stride, a transposed region writes every second pixel, and the CPU fetches cache lines
    # in pairs. A block of two lines wastes neither. In 16 bits, that block is one line.
    skips_pixels = problem.is_transposed and problem.strides[-1] > 1
    is_narrow = specs[problem.data_names[0]].dtype != "f32" and not problem.is_for_weights
    if (skips_pixels or is_narrow) and channels % (2 * _DEFAULT_BLOCK) == 0:
        return 2 * _DEFAULT_BLOCK
    return _DEFAULT_BLOCK
