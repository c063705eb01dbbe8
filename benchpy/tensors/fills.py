"""Seeded test data. A tensor's values depend on the seed and its name, never on its layout."""

from collections.abc import Callable
from math import prod

import numpy as np

from benchpy.tensors.dtypes import Array

Fill = Callable[[np.random.Generator, tuple[int, ...]], Array]

_SIGN_AND_LOW_24_BITS = np.uint32(0x80FF_FFFF)
_ONE_HALF = np.uint32(0x3F00_0000)


def generator(seed: int, data_set: int, name: str) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([seed, data_set, *name.encode()]))


def dense(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Either sign, magnitudes in [0.5, 2), and all 24 significant bits random.

    Full significands expose lost precision. No value is near zero, so no term of a sum can go
    missing unnoticed.
    """
    count = prod(shape)
    bits = rng.bit_generator.random_raw((count + 1) // 2).view(np.uint32)[:count]
    bits &= _SIGN_AND_LOW_24_BITS
    bits |= _ONE_HALF
    return bits.view(np.float32).reshape(shape)


def signs(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """+1 and -1: up to 2^24 products of these add up exactly in f32, in any order."""
    values = dense(rng, shape)
    return np.sign(values, out=values)


def negative_ties(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Three negative values: most windows hold their maximum twice, and a stray zero beats it."""
    palette = -np.abs(dense(rng, (3,)))
    return palette[rng.integers(len(palette), size=shape, dtype=np.uint8)]
