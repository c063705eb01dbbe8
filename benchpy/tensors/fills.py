"""Seeded test data. A tensor's values depend on the seed and its name, never on its layout."""

from collections.abc import Callable, Sequence
from math import ceil, prod

import numpy as np

from benchpy.tensors.dtypes import (
    DATA_TYPES,
    Array,
    exact_type,
    is_integer,
    is_packed,
    is_signed,
    largest_finite,
    lowest,
    numpy_type,
)

Fill = Callable[[np.random.Generator, tuple[int, ...]], Array]

_SIGN_AND_LOW_24_BITS = np.uint32(0x80FF_FFFF)
_SIGN_AND_FRACTION = np.uint32(0x807F_FFFF)
_ONE_HALF = np.uint32(0x3F00_0000)
# The limit of s32 data. It exceeds 16 bits, but is far enough below 2^24 for exact sums in f32.
_USUAL_S32 = 1 << 17


def generator(seed: int, data_set: int, name: str) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([seed, data_set, *name.encode()]))


def as_type(values: Array, dtype: str) -> Array:
    """Convert generated values to a tensor's type.

    For an integer type, floats are mapped over its whole range. Signs and zeros are kept, and equal
    values stay equal.
    """
    stored, limit = numpy_type(dtype), largest_finite(dtype)
    if not is_integer(dtype):
        if values.dtype == stored:
            return values
        values = values if is_signed(dtype) else np.abs(values)
        if dtype not in ("f64", "f32", "bf16"):
            values = _clipped(values, limit)
        return values.astype(stored)
    if values.dtype.kind in "iu":
        return (values.clip(lowest(dtype), limit) if is_packed(dtype) else values).astype(
            stored, copy=False
        )
    # The low bits of a significand are random.
    top = min(int(limit), _USUAL_S32)
    whole = ((values.view(np.uint32) & 0x7F_FFFF) % top + 1).view(np.int32)
    whole *= np.sign(values).astype(np.int8) if is_signed(dtype) else values != 0
    return whole.astype(stored)


def _clipped(values: Array, limit: float) -> Array:
    """An infinity is meant as one, as in a mask."""
    if not values.size or (-limit <= values.min() and values.max() <= limit):
        return values
    return np.where(np.isinf(values), values, values.clip(-limit, limit))


def in_range(values: Array, dtype: str) -> Array:
    """If 4-bit integers have been given the range of their bytes, keep the upper four bits."""
    if not (is_packed(dtype) and is_integer(dtype) and values.size):
        return values
    fits = lowest(dtype) <= values.min() and values.max() <= largest_finite(dtype)
    return values if fits else values >> 4


def every_value(dtype: str, favours_ends: bool = False, step: int = 1) -> Fill:
    """Fill with all finite values of a type of 8 bits or fewer; of integers, each `step`-th.

    If it `favours_ends`, about a quarter are the lowest and the largest.
    """
    codes = np.arange(1 << DATA_TYPES[dtype].bits, dtype=np.uint8)
    values = codes.view(exact_type(dtype)).astype(np.float32)
    palette = np.unique(values[np.isfinite(values)])[::step]
    if favours_ends:
        palette = np.concatenate([palette, palette[[0, -1]].repeat(len(palette) // 6)])
    palette = palette.astype(numpy_type(dtype))
    return lambda rng, shape: np.asarray(
        palette.take(rng.integers(len(palette), size=shape, dtype=np.uint16))
    )


def whole(top: int, signed: bool = True, step: int = 1, share: float = 1) -> Fill:
    """Fill with multiples of `step` up to ±`top`. Only a fraction `share` is non-zero."""
    sizes = np.arange(step, max(step, top) + 1, step, dtype=np.int16)
    palette = np.concatenate([sizes, -sizes] if signed else [sizes])

    def fill(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        if share >= 1:
            return palette.take(rng.integers(len(palette), size=shape, dtype=np.uint16))
        values = np.zeros(shape, np.int16)
        places = rng.integers(values.size, size=ceil(values.size * share))
        values.flat[places] = rng.choice(palette, places.shape)
        return values

    return fill


def dense(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return values with random signs, magnitudes in [0.5, 2), and all 24 significant bits random.

    Full significands expose lost precision. No value is near zero, so no term of a sum can go
    missing unnoticed.
    """
    count = prod(shape)
    bits = rng.bit_generator.random_raw((count + 1) // 2).view(np.uint32)[:count]
    bits &= _SIGN_AND_LOW_24_BITS
    bits |= _ONE_HALF
    return bits.view(np.float32).reshape(shape)


def scaled(factor: float, signed: bool = True) -> Fill:
    """`dense` times a factor."""

    def fill(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        values = dense(rng, shape)
        values *= np.float32(factor)
        return values if signed else np.abs(values, out=values)

    return fill


def thinned(share: float, others: Fill = dense) -> Fill:
    """Fill about a fraction `share` of the elements as `others` does, and the rest with zero."""

    def fill(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        places = rng.integers(prod(shape), size=ceil(prod(shape) * share))
        some = others(rng, places.shape)
        values = np.zeros(shape, some.dtype)
        values.flat[places] = some
        return values

    return fill if share < 1 else others


def spread(rng: np.random.Generator, shape: tuple[int, ...], low: int, high: int) -> Array:
    """Like `dense`, but with magnitudes from 2^low to 2^high, evenly spread over the exponents."""
    values = dense(rng, shape)
    exponents = rng.integers(127 + low, 127 + high, shape, np.uint8).astype(np.uint32)
    exponents <<= 23
    exponents |= values.view(np.uint32) & _SIGN_AND_FRACTION
    return exponents.view(np.float32)


def sprinkled(rng: np.random.Generator, values: Array, special_values: Sequence[float]) -> Array:
    """Replace about a quarter of the values with random picks from `special_values`."""
    picks = rng.integers(4 * len(special_values), size=values.shape, dtype=np.uint8)
    chosen = picks < len(special_values)
    values[chosen] = np.array(special_values, values.dtype)[picks[chosen]]
    return values


def signs(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return +1 and -1. Up to 2^24 products of these add up exactly in f32, in any order."""
    values = dense(rng, shape)
    return np.sign(values, out=values)


def negative_ties(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Return only three distinct values, all far below zero.

    Most pooling windows then contain their maximum twice, and a finite start exceeds it.
    """
    palette = -np.abs(scaled(2.0**12)(rng, (3,)))
    return palette[rng.integers(len(palette), size=shape, dtype=np.uint8)]
