"""Cuts a copy's nest of loops into the pieces of reorder.c: 2D blocks that fit L1."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    FLOAT_BYTES,
    Fields,
    balanced_size,
    round_up,
)
from benchpy.tensors.nests import Loop

# A loop has a step for each tensor of movement/api.h.
IN, OUT, _TENSORS = 0, 1, 6
_PIECE_ELEMENTS = 8192
# The limit for the side of a transposed piece that is chosen first.
SHORT_SIDE = 128
_WIDEST_VECTOR = 16


@dataclass
class PieceSide:
    """One side of a piece. It covers its loops (innermost first) completely, except for the last,
    of which it covers `split_size` iterations."""

    loops: list[Loop] = field(default_factory=list)
    split_size: int = 1

    @property
    def size(self) -> int:
        return prod(loop.trip_count for loop in self.loops[:-1]) * self.split_size

    @property
    def is_split(self) -> bool:
        return bool(self.loops) and self.split_size < self.loops[-1].trip_count

    def take(self, loop: Loop, free: list[Loop], limit: int) -> None:
        room = max(1, limit // self.size)
        self.split_size = balanced_size(loop.trip_count, room)
        if self.split_size < loop.trip_count and room >= _WIDEST_VECTOR:
            self.split_size = min(
                round_up(self.split_size, _WIDEST_VECTOR), room - room % _WIDEST_VECTOR
            )
        self.loops.append(free.pop(free.index(loop)))

    def grow(self, tensor: int, free: list[Loop], limit: int, enough: int = 0) -> None:
        """Move loops from `free` to this side, as long as they keep it contiguous in `tensor`."""
        while not self.is_split and self.size < (enough or limit // 2 + 1):
            loop = next((each for each in free if each.steps[tensor] == self.size), None)
            if not loop:
                return
            self.take(loop, free, limit)

    def fields(self) -> Fields:
        *whole, split_loop = self.loops or [Loop(1, (0,) * _TENSORS)]
        offsets = np.zeros((_TENSORS, 1), np.int64)
        for trip_count, steps in (*whole, (self.split_size, split_loop.steps)):
            moves = np.multiply.outer(steps, np.arange(trip_count))
            offsets = (moves[:, :, None] + offsets[:, None, :]).reshape(_TENSORS, -1)
        gaps = np.diff(offsets) if self.size > 1 else np.ones_like(offsets)
        return {
            "split_loop": split_loop,
            "split_size": self.split_size,
            "inner_size": self.size // self.split_size,
            "offsets": list(offsets),
            "pitch": np.where((gaps == gaps[:, :1]).all(axis=1), gaps[:, 0], -1).tolist(),
        }


def sides(free: list[Loop], in_bytes: int) -> tuple[PieceSide, PieceSide, bool]:
    """Take a piece's loops out of `free`; also return whether the piece is transposed.

    `in_bytes` is the size of an element of the input.
    """
    along, across = PieceSide(), PieceSide()
    transposes = len(free) > 1 and free[0].steps[OUT] == 1 and free[0].steps[IN] != 1
    if transposes and any(loop.steps[IN] == 1 for loop in free):
        # Each side first gets enough for a vector, since both may want the same loop.
        along.take(free[0], free, SHORT_SIDE)
        across.grow(IN, free, SHORT_SIDE, enough=2)
        along.grow(OUT, free, SHORT_SIDE, enough=_WIDEST_VECTOR // 2)
        free += across.loops
        across = PieceSide()
        limit = _PIECE_ELEMENTS // round_up(along.size, _WIDEST_VECTOR)
        across.grow(IN, free, limit - limit % _WIDEST_VECTOR)
        room = _PIECE_ELEMENTS // round_up(across.size, _WIDEST_VECTOR)
        if along.is_split and not across.is_split:
            free += along.loops
            along = PieceSide()
        along.grow(OUT, free, room)
        return along, across, True
    if free:
        along.take(free[0], free, _PIECE_ELEMENTS)
    limit = _PIECE_ELEMENTS // round_up(along.size, _WIDEST_VECTOR)
    # With short lines, also take the input's innermost loop, to use its cache lines fully.
    neighbour = min(free, key=lambda loop: loop.steps[IN], default=None)
    is_short = along.size * in_bytes < CACHE_LINE_FLOATS * FLOAT_BYTES
    if is_short and neighbour and neighbour.steps[IN] and neighbour.trip_count <= limit // 4:
        across.take(neighbour, free, limit)
    while free and not across.is_split and 2 * across.size <= limit:
        across.take(free[0], free, limit)
    return along, across, False
