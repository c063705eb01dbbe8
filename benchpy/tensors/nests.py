"""Reduces several layouts of one shape to nests of strided loops that visit each element once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from benchpy.tensors.layout import Layout


class Loop(NamedTuple):
    trip_count: int
    # One for each layout.
    steps: tuple[int, ...]


class Nest(NamedTuple):
    starts: tuple[int, ...]
    loops: tuple[Loop, ...]


def share_loops(*layouts: Layout) -> bool:
    """Whether one nest of loops can index all these layouts.

    That needs each block size to divide the next larger one, which 8 and 12 do not. Any layout can
    share loops with a plain one.
    """
    units = (_units(dim, layouts) for dim in range(len(layouts[0].shape)))
    return not any(outer % inner for each in units for outer, inner in pairwise(each))


def nests(ranges: Sequence[range], layouts: Sequence[Layout]) -> Iterator[Nest]:
    def along(dim: int) -> Iterator[Nest]:
        def offsets(index: int) -> tuple[int, ...]:
            return tuple(layout.offset(dim, index) for layout in layouts)

        for first, counts in _aligned_runs(ranges[dim], _units(dim, layouts)):
            yield Nest(offsets(first), tuple(Loop(n, offsets(unit)) for n, unit in counts if n > 1))

    for parts in product(*map(along, range(len(ranges)))):
        starts, loops = zip(*parts, strict=True)
        yield Nest(tuple(map(sum, zip(*starts, strict=True))), sum(loops, ()))


def coalesced(loops: Sequence[Loop]) -> list[Loop]:
    """Merge each loop that is contiguous with the one before it. Loops are innermost first."""
    result: list[Loop] = []
    for loop in loops:
        if result and loop.steps == tuple(
            result[-1].trip_count * step for step in result[-1].steps
        ):
            result[-1] = Loop(result[-1].trip_count * loop.trip_count, result[-1].steps)
        else:
            result.append(loop)
    return result


def _units(dim: int, layouts: Sequence[Layout]) -> list[int]:
    """The index steps at which any layout starts a new block, largest first."""
    return sorted(
        {block.unit for layout in layouts for block in layout.dim_blocks[dim]}, reverse=True
    )


def _aligned_runs(indices: range, units: list[int]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Cover a range with runs of whole blocks.

    Each run is its first index, and its loops as (trip count, index step).
    """
    if not indices:
        return
    unit, *smaller = units
    first, stop = indices.start + -indices.start % unit, indices.stop // unit * unit
    if first > stop:
        yield from _aligned_runs(indices, smaller)
        return
    yield from _aligned_runs(range(indices.start, first), smaller)
    if first < stop:
        inner = [(outer // each, each) for outer, each in pairwise(units)]
        yield first, [((stop - first) // unit, unit), *inner]
    yield from _aligned_runs(range(stop, indices.stop), smaller)
