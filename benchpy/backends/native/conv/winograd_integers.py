"""Plans winograd_integers.c, and transforms the filters once."""

import numpy as np

from benchpy.backends.native.common import epilogue
from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Fields,
    balanced_size,
    ceil_div,
    even_share,
    kernels_for,
    l2_floats,
    round_up,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.matmul.instructions import Instruction, known_zero_point
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.tensors.dtypes import Array, largest_finite, lowest

NAME = "winograd_words"
_POINTS = 16
# Twice the transform of a filter of three taps.
_FILTER_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.int16)
# Four times a sum of nine taps of this many channels fits 32 bits.
_MOST_CHANNELS = 2**31 // (4 * 9 * 255 * 128)
# The time of a direct multiply-add, in those of words.
_COSTS = {"WORDS": 1.0, "BYTE_PAIRS": 0.75, "BYTE_DOTS": 0.4}
# Transforming a point costs as much as this many multiply-adds of words, in and out.
_INPUT_COST, _OUTPUT_COST = 8, 10
_FEWEST_BLOCK_TILES, _MOST_BLOCK_TILES = 48, 96


def supports(problem: Weighted) -> bool:
    axes, (dtype, weights_type) = problem.shape.axes, problem.product_types()
    zero_point = known_zero_point(problem)
    return (
        (problem.driver, problem.algorithm, problem.is_forward, problem.groups)
        == ("conv", "auto", True, 1)
        and [(each.kernel, each.stride, each.dilation) for each in axes] == [(3, 1, 0)] * 2
        and dtype in ("s8", "u8")
        and zero_point is not None
        and lowest(dtype) <= zero_point <= largest_finite(dtype)
        and weights_type == "s8"
        and "wei_zero_points" not in problem.operands
        and not problem.tensors()["weights"].layout
        and problem.shape.mb > 0
        and problem.shape.ic <= _MOST_CHANNELS
    )


def is_faster(problem: Weighted, direct: Instruction) -> bool:
    inputs, outputs = problem.group_channels
    per_point = inputs * outputs + _INPUT_COST * inputs + _OUTPUT_COST * outputs
    # With few tiles, reading the larger filters counts too.
    tiles = _tile_count(problem) + 12
    return tiles * _POINTS * per_point < problem.ops() / 2 * _COSTS[direct.products]


def prepare(problem: Weighted, context: Context) -> Plan:
    program, kernels, threads = Program(problem, context), kernels_for(context.isa), context.threads
    (inputs, outputs), (rows, columns) = problem.group_channels, problem.shape.axes
    width = balanced_size(ceil_div(outputs, kernels.lanes), kernels.tile_vectors) * kernels.lanes
    depth, tiles, panels = ceil_div(inputs, 2), _tile_count(problem), ceil_div(outputs, width)
    pitch = round_up(depth, kernels.lanes)
    fitting = l2_floats() // 2 // (_POINTS * (pitch + width))
    block = even_share(tiles, min(max(fitting, _FEWEST_BLOCK_TILES), _MOST_BLOCK_TILES), threads)
    block = round_up(block, kernels.tile_rows)

    def matrices(row: int) -> Fields:
        step = block * row + CACHE_LINE_FLOATS  # The points would share cache sets.
        data = program.floats(threads * _POINTS * step)
        return {"data": data, "thread_step": _POINTS * step, "point_step": step, "pitch": row}

    fields = {
        "threads": threads,
        "is_signed": problem.dt[0] == "s8",
        "zero_point": known_zero_point(problem),
        "images": problem.shape.mb,
        "in_height": rows.input,
        "in_width": columns.input,
        "out_height": rows.output,
        "out_width": columns.output,
        "top": rows.padding,
        "left": columns.padding,
        "in_channels": inputs,
        "out_channels": outputs,
        "depth": depth,
        "panel_width": width,
        "block_tiles": block,
        "set_panels": ceil_div(panels, ceil_div(threads, ceil_div(tiles, block))),
        "in": program.buffer("src", program.layout("src", "axb")),
        "filters": _filters(program, context.tensor("weights").logical(), width),
        "transformed_in": matrices(pitch),
        "products": matrices(width),
        "epilogue": epilogue.fields(program, "dst", program.layout("dst", "axb"))
        | {"has_integer_sums": True},
    }
    return program.plan(f"{context.isa}:{NAME}", kernels.bind("integer_winograd_run", fields))


def _tile_count(problem: Weighted) -> int:
    rows, columns = problem.shape.axes
    return problem.shape.mb * ceil_div(rows.output, 2) * ceil_div(columns.output, 2)


def _filters(program: Program, weights: Array, width: int) -> Array:
    """[panel][point][pair of input channels][output channel][input channel]"""
    outputs, inputs = weights.shape[-4:-2]
    padded = np.zeros((round_up(outputs, width), round_up(inputs, 2), 3, 3), np.int16)
    padded[:outputs, :inputs] = weights.reshape(outputs, inputs, 3, 3)
    points = padded.reshape(-1, 9) @ np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM).T.astype(
        np.float32
    )
    ordered = points.reshape(-1, width, ceil_div(inputs, 2), 2, _POINTS).transpose(0, 4, 2, 1, 3)
    filters = program.floats(ordered.size // 2)
    filters.view(np.int16).reshape(ordered.shape)[...] = ordered
    return filters
