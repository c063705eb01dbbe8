"""Data on which one term of a long sum matters.

A bound that passes every order of a long f32 sum of dense data is wider than one term. So long sums
are also checked on terms that cancel, and on probes: lines in which only a few terms are not zero.
"""

from math import gcd
from typing import NamedTuple

import numpy as np

from benchpy.tensors import fills
from benchpy.tensors.dtypes import Array

MISSING_TERM_HINT = "The sums of this data are exact in any order. Look for a missing term."
PROBE_HINT = "In this data few terms of each sum matter. Look for a missing term."

# The limits on the sets of probes for one problem: their number, and their elements in all.
_MOST_SETS, _MOST_ELEMENTS = 32, 1 << 25
# If those do not reach every position, this many sets try the borders and a sample of the others.
_SAMPLING_SETS = 4
# Threads split a sum into equal parts. The borders of up to this many are probed first.
_MOST_PARTS = 8
# A step of this share of a line spreads any number of positions evenly over it.
GOLDEN_SECTION = 0.6180339887


def balanced(axes: tuple[int, ...]) -> fills.Fill:
    """Fill with +1 and -1, so that each sum along one of `axes` is ±1 or ±2.

    The values are the product of one shuffled line of signs for each axis. A sum over all the axes
    is then positive and so small that a narrow type resolves one term, however many there are.
    """

    def fill(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        values = np.ones([1 if dim in axes else size for dim, size in enumerate(shape)], np.int8)
        kept = values.shape
        for axis in axes:
            line = np.where(np.arange(shape[axis]) <= shape[axis] // 2, np.int8(1), np.int8(-1))
            lines = np.ones(kept, np.int8) * line.reshape(-1, *[1] * (len(shape) - axis - 1))
            values = values * rng.permuted(lines, axis=axis)
        return values

    return fill


class Probes(NamedTuple):
    """The terms that matter in one data set: `live` in each of `lines` sums of `length` terms.

    Each line, and each further set, continues where the one before it stopped in one order of all
    the positions. That order starts with the ends and the usual borders of blocks.
    """

    lines: int
    length: int
    live: int
    number: int = 0

    def positions(self) -> Array:
        """Return the positions of the terms that matter, with a row for each line."""
        per_set = self.lines * self.live
        turns = np.arange(self.number * per_set, (self.number + 1) * per_set)
        order = _order(self.length, (self.number + 1) * per_set)
        return order[turns % self.length].reshape(self.lines, self.live)

    def placed(self, values: Array | float, others: Array | float = 0) -> Array:
        """Return the lines, with `values` at the positions and `others` elsewhere."""
        lines = np.full((self.lines, self.length), others, np.float32)
        np.put_along_axis(lines, self.positions(), values, axis=1)
        return lines


def probes(lines: int, length: int, live: int) -> list[Probes]:
    """Return enough sets for every position to matter in some line, as far as the limits allow."""
    if not lines or not length:
        return []
    live = min(live, length)
    needed = -(-length // (lines * live))
    affordable = max(1, min(_MOST_SETS, _MOST_ELEMENTS // (lines * length)))
    count = needed if needed <= affordable else min(affordable, _SAMPLING_SETS)
    return [Probes(lines, length, live, number) for number in range(count)]


def _order(length: int, count: int) -> Array:
    """Return at least the first `count` of all positions: the borders, and then the others."""
    borders, step = _borders(length), round(length * GOLDEN_SECTION)
    while gcd(step, length) != 1:
        step += 1
    others = np.arange(min(length, count)) * step % length
    return np.concatenate([borders, others[~np.isin(others, borders)]])


def _borders(length: int) -> Array:
    """The positions on both sides of the places where a kernel is likely to split a sum."""
    blocks = [1 << power for power in range(1, length.bit_length())]
    splits = [0, *(length // block * block for block in blocks), *blocks]
    for parts in range(2, _MOST_PARTS + 1):
        for part in range(1, parts):
            splits += [length * part // parts, length // parts * part, -(-length // parts) * part]
    sides = ((split + side) % length for split in splits for side in (-1, 0))
    return np.array(list(dict.fromkeys(sides)))
