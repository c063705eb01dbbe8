"""The random errors that are added to the runs, and the spread that the runs then have."""

from collections.abc import Iterator
from functools import cache
from random import Random

import numpy as np

from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF
from benchpy.tensors.dtypes import Array

# How many noisy runs a trace has.
RUNS = 8
# A bound is this many standard deviations. A normal error exceeds it once in 10^15 elements.
DEVIATIONS = 8
# The relative variance of one f32 rounding, whose error is at worst uniform between -u and u.
ROUNDING = UNIT_ROUNDOFF**2 / 3
# The variance of flushing a denormal to zero.
FLUSH = (SMALLEST_NORMAL / 2) ** 2

# Approximate functions and truncating sums err the same way in every element. So this share of an
# operation's deviation is one gain for the whole tensor, which does not average out in a sum.
_SHARED = 0.5
_TABLE_BITS = 15
# The runs of this many elements fit the second cache.
_BLOCK = 4096
_GOLDEN_RATIO = np.uint32(0x9E37_79B1)


class Noise:
    """Draws errors from a table, which is far quicker than making new random numbers."""

    def __init__(self, seed: int) -> None:
        self.random = Random(seed)

    def add_arithmetic(self, runs: Array, values: Array, variance: Array) -> None:
        """Add errors of this variance. All arrays are flat, apart from the axis of the runs."""
        shared = _SHARED * _table()[:, self._place(), None]
        for block in blocks_of(values.size):
            deviation, first = np.copysign(np.sqrt(variance[block]), values[block]), self._place()
            errors = _unshared_table()[:, first : first + len(deviation)] + shared
            errors *= deviation
            runs[:, block] += errors

    def add_rounding(self, runs: Array, values: Array, variance: Array) -> None:
        """Equal values round alike, so the value picks the error here, and not its place."""
        salt = np.uint32(self.random.getrandbits(31))
        for block in blocks_of(values.size):
            keys = (np.abs(values[block]).astype(np.float32).view(np.uint32) ^ salt) * _GOLDEN_RATIO
            keys ^= keys >> 15
            errors = _table().take((keys * _GOLDEN_RATIO) >> (32 - _TABLE_BITS), axis=1)
            errors *= np.copysign(np.sqrt(variance[block]), values[block])
            runs[:, block] += errors

    def _place(self) -> int:
        return self.random.getrandbits(_TABLE_BITS)


def spread(runs: Array, values: Array) -> Array:
    """The root mean square of the runs' deviations. A run that is NaN by itself makes it NaN."""
    flat, squares = runs.reshape(RUNS, values.size), np.empty(values.size)
    centres = values.reshape(-1)
    for block in blocks_of(values.size):
        found = deviations(flat[:, block], centres[block])
        np.einsum("ri,ri->i", found, found, out=squares[block])
    squares /= RUNS
    return np.sqrt(squares, out=squares).reshape(values.shape)


def deviations(runs: Array, values: Array) -> Array:
    """Runs less values. That is 0 where both are the same infinity, or both NaN."""
    found = np.subtract(runs, values, dtype=np.float64)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        found[(runs == values) | (np.isnan(runs) & np.isnan(values))] = 0
    return np.asarray(found)


def blocks_of(size: int) -> Iterator[slice]:
    return (slice(first, first + _BLOCK) for first in range(0, size, _BLOCK))


@cache
def _table() -> Array:
    """Each column has a mean square of exactly 1, so one error alone gives an exact spread. Each
    also has its negative in the table, so columns that are used many times add no bias."""
    half = np.random.default_rng(0).standard_normal((RUNS, 1 << (_TABLE_BITS - 1)))
    half /= np.sqrt(np.mean(np.square(half), axis=0))
    other = -half[:, np.random.default_rng(1).permutation(half.shape[1])]
    return np.ascontiguousarray(np.hstack([half, other, half[:, :_BLOCK]]))


@cache
def _unshared_table() -> Array:
    return np.asarray(_table() * np.sqrt(1 - _SHARED**2))
