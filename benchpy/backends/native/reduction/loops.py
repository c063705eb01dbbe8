"""Plans the loops of reduction.c: which are kept and which reduced, and how tasks divide them."""

from math import inf, prod
from typing import NamedTuple, Self

from benchpy.backends.native.common.kernels import (
    Call,
    Fields,
    Structs,
    ceil_div,
    even_share,
    kernels_for,
    round_up,
    task_size,
)
from benchpy.backends.native.common.program import Program
from benchpy.tensors.layout import DimBlock, Layout
from benchpy.tensors.nests import Loop, coalesced, nests

_SMALLEST_TASK = 1 << 15
_PREFETCH_FLOATS = 1024
# The rows that the kernel takes at a time across a kept run.
_ROWS_AT_A_TIME = 4
# A part writes its results, and they are read again. That should be a small share of its work.
_LEAST_TERMS_PER_PART = 32


class Layouts(NamedTuple):
    """The layouts in which the kernel gets src and its result."""

    src: Layout
    out: Layout

    @classmethod
    def of(cls, given: Layout, out_shape: tuple[int, ...]) -> Self:
        """Both have the order of `given`. Blocks stay only if they are of channels, and full."""
        if given.is_blocked:
            if len(given.shape) < 2 or not given.channel_block or given.padded_shape != given.shape:
                given = Layout.from_tag("axb", given.shape)
            return cls(given, Layout.from_tag("axb", out_shape))
        return cls(given, Layout.from_tag(given.tag, out_shape))


def bind(program: Program, layouts: Layouts, fields: Fields) -> Call:
    kernels, threads = kernels_for(program.context.isa), program.context.threads
    src, out = layouts
    blocks = zip(src.shape, out.shape, out.dim_blocks, strict=True)
    spread = tuple(own if size == kept else (DimBlock(size, 1, 0),) for size, kept, own in blocks)
    (nest,) = nests([range(size) for size in src.shape], [src, Layout(src.shape, spread)])
    loops = coalesced(sorted(nest.loops, key=lambda loop: loop.steps[0]))
    run = loops.pop(0) if loops and loops[0].steps in ((1, 0), (1, 1)) else Loop(1, (1, 0))
    is_along = not run.steps[1]
    kept, reduced = ([x for x in loops if bool(x.steps[1]) == keeps] for keeps in (True, False))
    piece_size = min(run.trip_count, kernels.lib.MAX_REDUCED_PIECE)
    pieces = ceil_div(run.trip_count, piece_size)
    tiles = _iterations(kept) * (1 if is_along else pieces)
    terms = _iterations(reduced) * (pieces if is_along else 1)
    size = task_size(src.size, threads, _SMALLEST_TASK)
    parts = _parts(tiles, terms, piece_size, is_along, threads)
    ahead = _PREFETCH_FLOATS
    if reduced and not is_along:
        ahead = round_up(ahead, _ROWS_AT_A_TIME * reduced[0].steps[0])
    own: Fields = {
        "threads": threads,
        "is_along": is_along,
        "length": run.trip_count,
        "piece_size": piece_size,
        "ahead": ahead,
        "task_tiles": even_share(tiles, size * parts // (terms * piece_size), threads),
        "parts": parts,
        "out_size": out.size,
        "partials": program.floats(parts * out.size) if parts > 1 else None,
        "factor": 1,
        "least": -inf,
    }
    for name, some in (("kept", kept), ("reduced", reduced)):
        rows = [[count, *steps] for count, steps in some] or [[1, 0, 0]]
        structs = [dict(zip(("count", "in_step", "out_step"), row, strict=True)) for row in rows]
        own |= {name: Structs("Loop", structs), f"{name}_count": len(rows)}
    return kernels.bind("reduction_run", own | fields)


def _iterations(loops: list[Loop]) -> int:
    return prod(loop.trip_count for loop in loops)


def _parts(tiles: int, terms: int, piece_size: int, is_along: bool, threads: int) -> int:
    """Split the terms only if whole tiles would leave threads idle."""
    if tiles >= 4 * threads or threads == 1:
        return 1
    most = terms if is_along else terms // _LEAST_TERMS_PER_PART
    return max(1, min(4 * threads, most, tiles * terms * piece_size // _SMALLEST_TASK))
