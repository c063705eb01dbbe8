"""What real data has and even random data lacks: zeros, one-signed rows, outliers, every value."""

import numpy as np

from benchpy.tensors import fills, named_fills
from benchpy.tensors.dtypes import BY_NUMPY_NAME, Array

# One value in so many is an outlier, and one in so many is zero.
_OUTLIER_SPACING, _ZERO_SPACING = 64, 16
# The exponents of an outlier's factor. The activations of large language models reach 2^10.
_OUTLIER_EXPONENTS = 4, 10
# Usual values times this are still normal in f16.
_SMALL = 2.0**-9


def patches(rng: np.random.Generator, values: Array) -> Array:
    """A type of 8 bits or fewer first takes all of its values.

    Along each axis, one slice becomes negative, one small and one zero. A run of elements that
    holds whole blocks becomes zero too, and so do some single ones.
    """
    dtype = BY_NUMPY_NAME[values.dtype.name]
    if dtype.bits <= 8:
        values = fills.every_value(dtype.name, favours_ends=True)(rng, values.shape)
    if values.size < 2:
        return values
    slices = [np.moveaxis(values, axis, 0) for axis, size in enumerate(values.shape) if size > 1]
    for each in slices:
        if len(each) > 2 and dtype.bits > 8:
            each[:1] = named_fills.negative(rng, each[:1])
        if len(each) > 3 and not dtype.is_integer:
            each[-2:-1] = each[-2:-1].astype(np.float32) * _SMALL
    for each in slices:
        if len(each) > 2 or (each is slices[0] and len(slices) == 2):
            each[len(each) // 2 - (len(each) == 4)] = 0
    values.flat[values.size // 4 : values.size // 4 + values.size // 8] = 0
    values.flat[rng.integers(values.size, size=values.size // _ZERO_SPACING)] = 0
    return values


def outliers(rng: np.random.Generator, values: Array) -> Array:
    """For floats of 16 bits or more. At least one of each sign is as large as any."""
    dtype = BY_NUMPY_NAME[values.dtype.name]
    if dtype.is_integer or dtype.bits <= 8 or not values.size:
        return values
    places = rng.integers(values.size, size=16 + values.size // _OUTLIER_SPACING)
    sizes = np.abs(values.flat[places].astype(np.float64))
    places = places[sizes > sizes.max() / 32][: 2 + values.size // _OUTLIER_SPACING]
    large = values.flat[places] * 2.0 ** rng.integers(*_OUTLIER_EXPONENTS, len(places))
    large[:2] = (sizes.max() * 2.0 ** _OUTLIER_EXPONENTS[1] * np.array([-1, 1]))[: len(places)]
    values.flat[places] = large.clip(-dtype.largest_finite, dtype.largest_finite)
    return values


def scales(rng: np.random.Generator, values: Array) -> Array:
    """A quarter of them are far from 1."""
    return np.where(rng.integers(4, size=values.shape), values, named_fills.wide(rng, values))
