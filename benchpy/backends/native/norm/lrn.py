"""Plans lrn.c: how the data is cut into tiles, and how a tile lies in its sheets of scratch."""

from math import prod
from typing import NamedTuple

from benchpy.backends.native.common.kernels import (
    ceil_div,
    even_piece,
    kernels_at_most,
    kernels_for,
    outgrows_caches,
    round_up,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.norm import lrn_planes
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.drivers.lrn import Lrn
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.layout import Layout

_LEVELS = 5
# The three sheets of a backward pass stay in L1 at this size.
_TILE_FLOATS = 2048
# Shorter pieces of a row waste the memory's prefetching.
_SHORTEST_RUN = 256


class _Level(NamedTuple):
    size: int
    piece: int
    step: int
    scratch_step: int


class _Tiling(NamedTuple):
    levels: list[_Level]
    last_lanes: int
    # The reach and the step in scratch memory of each of the window's axes, outermost first.
    axes: list[tuple[int, int]]
    extent: int


def prepare(problem: Lrn, _: Tensors, context: Context) -> Plan:
    if lrn_planes.serves(problem):
        return lrn_planes.prepare(problem, context)
    parameters, (mb, channels, *spatial) = problem.parameters, problem.shape.dims
    layout = Layout.from_tag(problem.tag, problem.shape.dims)
    kernels, block = kernels_for(context.isa), layout.channel_block
    if block and problem.alg == "ACROSS":
        kernels = kernels_at_most(context.isa, block)
        block *= block % kernels.lanes == 0
    tag = f"aBx{block}b" if block else "abx" if layout.matches_tag("abx") else "axb"
    block = block or (1 if tag == "abx" else channels)
    blocks, pixels, reach = ceil_div(channels, block), prod(spatial), parameters.reach
    if problem.alg == "WITHIN":
        tiling = _tile_axes(mb * blocks, spatial or [1], block, reach, kernels.lanes)
    elif tag == "abx":
        tiling = _tile_axes(mb, [channels], pixels, reach, kernels.lanes)
    elif blocks == 1:
        tiling = _tile_axes(mb * pixels, [block], 1, reach, kernels.lanes)
    else:
        tiling = _tile_blocks(mb, blocks, pixels, block, reach, kernels.lanes)
    margin = round_up(sum(reach * step for reach, step in tiling.axes), kernels.lanes)
    sheets = context.threads * kernels.lib.LRN_SHEETS
    program = Program(problem, context)
    fields = {
        "threads": context.threads,
        "streams": outgrows_caches(bytes_moved(problem)),
        "weight": parameters.weight,
        "beta": parameters.beta,
        "k": parameters.k,
        "levels": [_Level(1, 1, 0, 0)] * (_LEVELS - len(tiling.levels)) + tiling.levels,
        "last_lanes": tiling.last_lanes,
        "axis_count": len(tiling.axes),
        "axes": tiling.axes,
        "src": program.data("src", tag),
        "diff_dst": program.data("diff_dst", tag),
        "out": program.data("diff_src" if problem.dir == "BWD_D" else "dst", tag, True),
        "scratch": program.zeros(sheets * (tiling.extent + 2 * margin)),
        "margin": margin,
        "extent": tiling.extent,
    }
    return program.plan(f"{kernels.isa}:sheets", kernels.bind("lrn_run", fields))


def _tile_axes(images: int, sizes: list[int], inner: int, reach: int, lanes: int) -> _Tiling:
    """For data that lies as [image][the window's axes][inner]."""
    reaches = [min(reach, size - 1) for size in sizes]
    run = max(_SHORTEST_RUN, _TILE_FLOATS // prod(sizes))
    if inner <= run:
        # The last axis and all inside it are one run of vectors.
        *outer, last = zip(sizes, reaches, strict=True)
        step, axes = last[0] * inner, [(last[1], inner)]
        piece, pitch = ceil_div(step, lanes), round_up(sum(last) * inner, lanes)
    else:
        outer, step, axes = list(zip(sizes, reaches, strict=True)), inner, []
        piece = even_piece(ceil_div(inner, lanes), run // lanes)
        pitch = piece * lanes
    levels, last_lanes = [_Level(ceil_div(step, lanes), piece, lanes, lanes)], step % lanes or lanes
    for size, each_reach in reversed(outer):
        levels.insert(0, _Level(size, size, step, pitch))
        axes.insert(0, (each_reach, pitch))
        step, pitch = step * size, pitch * (size + each_reach)
    count = even_piece(images, _TILE_FLOATS // pitch)
    return _Tiling([_Level(images, count, step, pitch), *levels], last_lanes, axes, count * pitch)


def _tile_blocks(mb: int, blocks: int, pixels: int, block: int, reach: int, lanes: int) -> _Tiling:
    """Across blocked channels: in scratch memory, each pixel's blocks lie next to each other."""
    reach = min(reach, blocks * block - 1)
    pitch = round_up(blocks * block + reach, lanes)
    count = even_piece(pixels, max(_SHORTEST_RUN // block, _TILE_FLOATS // pitch))
    levels = [
        _Level(mb, 1, blocks * pixels * block, 0),
        _Level(blocks, blocks, pixels * block, block),
        _Level(pixels, count, block, pitch),
        _Level(block // lanes, block // lanes, lanes, lanes),
    ]
    return _Tiling(levels[: 3 if block == lanes else 4], lanes, [(reach, 1)], count * pitch)
