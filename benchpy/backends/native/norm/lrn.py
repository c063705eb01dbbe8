"""Plans lrn.c: how the data is split into tiles, and a tile's layout in the scratch buffers."""

from math import prod
from typing import NamedTuple

from benchpy.backends.native.common.kernels import (
    balanced_size,
    ceil_div,
    kernels_at_most,
    kernels_for,
    round_up,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.norm import lrn_planes
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.lrn import Lrn
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.layout import Layout

_LOOPS = 5
# At this size, the three scratch buffers of a backward pass stay in L1.
_TILE_FLOATS = 2048
# Shorter runs of a row defeat the hardware prefetcher.
_SHORTEST_RUN = 256


class _TileLoop(NamedTuple):
    size: int
    tile_size: int
    step: int
    scratch_step: int


class _LrnTiling(NamedTuple):
    loops: list[_TileLoop]
    last_lanes: int
    # The radius and the step in scratch memory of each of the window's axes, outermost first.
    axes: list[tuple[int, int]]
    extent: int


def prepare(problem: Lrn, _: Tensors, context: Context) -> Plan:
    if lrn_planes.supports(problem):
        return lrn_planes.prepare(problem, context)
    parameters, (mb, channels, *spatial) = problem.parameters, problem.shape.dims
    layout = Layout.from_tag(problem.tag, problem.shape.dims)
    kernels, block = kernels_for(context.isa), layout.channel_block
    if block and problem.alg == "ACROSS":
        kernels = kernels_at_most(context.isa, block)
        if block % kernels.lanes:
            block = 0
    tag = f"aBx{block}b" if block else "abx" if layout.matches_tag("abx") else "axb"
    block = block or (1 if tag == "abx" else channels)
    blocks, pixels, radius = ceil_div(channels, block), prod(spatial), parameters.reach
    # Across channels, the forward pass needs only one buffer.
    room = _TILE_FLOATS * (1 if problem.alg == "WITHIN" or problem.dir == "BWD_D" else 2)
    if problem.alg == "WITHIN":
        tiling = _tile_axes(mb * blocks, spatial or [1], block, radius, kernels.lanes, room)
    elif tag == "abx":
        tiling = _tile_axes(mb, [channels], pixels, radius, kernels.lanes, room)
    elif blocks == 1:
        tiling = _tile_axes(mb * pixels, [block], 1, radius, kernels.lanes, room)
    else:
        tiling = _tile_blocks(mb, blocks, pixels, block, radius, kernels.lanes, room)
    margin = round_up(sum(radius * step for radius, step in tiling.axes), kernels.lanes)
    buffers = context.threads * kernels.lib.LRN_BUFFERS
    program = Program(problem, context)
    working = program.layout("src", tag)
    fields = {
        "threads": context.threads,
        "weight": parameters.weight,
        "beta": parameters.beta,
        "k": parameters.k,
        "loops": [_TileLoop(1, 1, 0, 0)] * (_LOOPS - len(tiling.loops)) + tiling.loops,
        "last_lanes": tiling.last_lanes,
        "axis_count": len(tiling.axes),
        "axes": tiling.axes,
        "src": program.source("src", working),
        "diff_dst": program.source("diff_dst", working),
        "out": program.target(
            "diff_src" if problem.dir == "BWD_D" else "dst", working, dirties_padding=True
        ),
        "scratch": program.zeros(buffers * (tiling.extent + 2 * margin)),
        "margin": margin,
        "extent": tiling.extent,
    }
    return program.plan(f"{kernels.isa}:sheets", kernels.bind("lrn_run", fields))


def _tile_axes(
    images: int, sizes: list[int], inner: int, radius: int, lanes: int, room: int
) -> _LrnTiling:
    """Tile data that has layout [image][the window's axes][inner]."""
    radii = [min(radius, size - 1) for size in sizes]
    run = max(_SHORTEST_RUN, room // prod(sizes))
    if inner <= run:
        # The last axis and all inside it are one run of vectors.
        *outer, last = zip(sizes, radii, strict=True)
        step, axes = last[0] * inner, [(last[1], inner)]
        tile_size, pitch = ceil_div(step, lanes), round_up(sum(last) * inner, lanes)
    else:
        outer, step, axes = list(zip(sizes, radii, strict=True)), inner, []
        tile_size = balanced_size(ceil_div(inner, lanes), run // lanes)
        pitch = tile_size * lanes
    loops, last_lanes = (
        [_TileLoop(ceil_div(step, lanes), tile_size, lanes, lanes)],
        step % lanes or lanes,
    )
    for size, each_radius in reversed(outer):
        loops.insert(0, _TileLoop(size, size, step, pitch))
        axes.insert(0, (each_radius, pitch))
        step, pitch = step * size, pitch * (size + each_radius)
    count = balanced_size(images, room // pitch)
    return _LrnTiling(
        [_TileLoop(images, count, step, pitch), *loops], last_lanes, axes, count * pitch
    )


def _tile_blocks(
    mb: int, blocks: int, pixels: int, block: int, radius: int, lanes: int, room: int
) -> _LrnTiling:
    """Tile a window across blocked channels. In scratch, a pixel's blocks are adjacent."""
    radius = min(radius, blocks * block - 1)
    pitch = round_up(blocks * block + radius, lanes)
    count = balanced_size(pixels, max(_SHORTEST_RUN // block, room // pitch))
    loops = [
        _TileLoop(mb, 1, blocks * pixels * block, 0),
        _TileLoop(blocks, blocks, pixels * block, block),
        _TileLoop(pixels, count, block, pitch),
        _TileLoop(block // lanes, block // lanes, lanes, lanes),
    ]
    return _LrnTiling(loops[: 3 if block == lanes else 4], lanes, [(radius, 1)], count * pitch)
