"""Plans a copy from one layout to another as nests of strided loops."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

import numpy as np

from benchpy.backends.native.kernels import FLOAT_BYTES, Call, ceil_div, even_piece, kernels_for
from benchpy.backends.protocol import Context, Tensor
from benchpy.tensors.layout import Layout

# Both sides of a piece fit in L1.
_PIECE_ELEMENTS = 4096
_TRANSPOSED_ROWS = 64
_TASK_ELEMENTS = 1 << 15


class Loop(NamedTuple):
    turns: int
    in_step: int
    out_step: int


class Nest(NamedTuple):
    """Loops, and where they start in the two buffers."""

    in_start: int
    out_start: int
    loops: tuple[Loop, ...]


def scratch_tensor(layout: Layout, context: Context) -> Tensor:
    data = context.scratch(layout.size * FLOAT_BYTES).view(np.float32)
    return Tensor(layout, data[: layout.size])


def reorder(source: Tensor, target: Tensor, context: Context) -> list[Call]:
    """The calls that copy every element and fill the target's padding with zeros."""
    shape = source.layout.shape
    units = [_units(dim, source.layout, target.layout) for dim in range(len(shape))]
    if any(outer % inner for each in units for outer, inner in pairwise(each)):
        # Blocks such as 8 and 12 share no loops, but each does with a plain layout.
        plain = scratch_tensor(Layout.from_tag("abx", shape), context)
        return reorder(source, plain, context) + reorder(plain, target, context)
    whole = [range(length) for length in shape]
    calls = [
        _bind(nest, source, target, context) for nest in _nests(whole, source.layout, target.layout)
    ]
    padded = [range(length) for length in target.layout.padded_shape]
    for dim, length in enumerate(shape):
        slab = [*whole[:dim], padded[dim][length:], *padded[dim + 1 :]]
        calls += [
            _bind(nest, None, target, context)
            for nest in _nests(slab, target.layout, target.layout)
        ]
    return calls


def _units(dim: int, *layouts: Layout) -> list[int]:
    """The index steps at which either layout starts a new block, largest first."""
    return sorted({digit.unit for layout in layouts for digit in layout.digits[dim]}, reverse=True)


def _nests(ranges: Sequence[range], source: Layout, target: Layout) -> Iterator[Nest]:
    def along(dim: int) -> Iterator[Nest]:
        for first, counts in _aligned_runs(ranges[dim], _units(dim, source, target)):
            loops = (
                Loop(n, source.offset(dim, unit), target.offset(dim, unit)) for n, unit in counts
            )
            yield Nest(source.offset(dim, first), target.offset(dim, first), tuple(loops))

    for parts in product(*map(along, range(len(ranges)))):
        in_starts, out_starts, loops = zip(*parts, strict=True)
        yield Nest(sum(in_starts), sum(out_starts), sum(loops, ()))


def _aligned_runs(indices: range, units: list[int]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Cover a range with runs of whole blocks: each a first index, and (turns, unit) loops."""
    if not indices:
        return
    unit, *smaller = units
    first, stop = ceil_div(indices.start, unit) * unit, indices.stop // unit * unit
    if first > stop:
        yield from _aligned_runs(indices, smaller)
        return
    yield from _aligned_runs(range(indices.start, first), smaller)
    if first < stop:
        inner = [(outer // each, each) for outer, each in pairwise(units)]
        yield first, [((stop - first) // unit, unit), *inner]
    yield from _aligned_runs(range(stop, indices.stop), smaller)


def _ordered(loops: Sequence[Loop]) -> list[Loop]:
    """Innermost first, as reorder.c wants them, with loops that continue each other joined."""
    joined: list[Loop] = []
    for loop in sorted((each for each in loops if each.turns > 1), key=lambda each: each.out_step):
        last = joined[-1] if joined else None
        if last and loop[1:] == (last.turns * last.in_step, last.turns * last.out_step):
            joined[-1] = last._replace(turns=last.turns * loop.turns)
        else:
            joined.append(loop)
    inner, *outer = [*joined, Loop(1, 1, 1), Loop(1, 0, 0)][: max(2, len(joined))]
    return [inner, *sorted(outer, key=lambda loop: loop.in_step != 1)]


def _bind(nest: Nest, source: Tensor | None, target: Tensor, context: Context) -> Call:
    loops = _ordered(nest.loops)
    width = (
        even_piece(loops[0].turns, _PIECE_ELEMENTS) if loops[0].in_step == 1 else _TRANSPOSED_ROWS
    )
    piece = [width, max(1, _PIECE_ELEMENTS // max(width, _TRANSPOSED_ROWS))]
    elements = prod(min(size, loop.turns) for size, loop in zip(piece, loops, strict=False))
    fields = {
        "threads": context.threads,
        "loop_count": len(loops),
        "loops": np.array(loops, np.int64),
        "piece": piece,
        "task_pieces": ceil_div(_TASK_ELEMENTS, elements),
        "in": source.data[nest.in_start :] if source else None,
        "out": target.data[nest.out_start :],
    }
    return kernels_for(context.isa).bind("reorder_run", fields)
