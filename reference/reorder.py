"""Conversion between data types. Arrays are in logical order, so layouts play no part here."""

import numpy as np
from numpy.typing import DTypeLike

from .window import Array, Float64Array

# The largest f32 below 2^31.
_LARGEST_S32 = 2147483520
_FOUR_BITS = {"int4": (-8, 7), "uint4": (0, 15)}


def forward(
    src: Array,
    src_scale: Array | float = 1,
    src_zero_point: Array | float = 0,
    addend: Array | float = 0,
    dst_scale: Array | float = 1,
    dst_zero_point: Array | float = 0,
) -> Float64Array:
    """Return the value to store. `addend` is the sum post-op's term, taken from the old dst."""
    real = src_scale * (src.astype(np.float64) - src_zero_point) + addend
    return np.asarray(real / dst_scale + dst_zero_point)


def store(values: Array, dtype: DTypeLike, down: bool = False) -> Float64Array:
    """Round values to f32, and then to `dtype`. Integers saturate.

    The second rounding is to nearest with ties to even, or towards -inf if `down` is set.
    Among the types of ml_dtypes, float8_e4m3fn overflows to NaN, float4_e2m1fn saturates, and
    float8_e8m0fnu keeps only the exponent. A NaN stays one, even if the type has none.
    """
    with np.errstate(over="ignore"):
        single, name = values.astype(np.float32), np.dtype(dtype).name
        if name == "float8_e8m0fnu":
            exponents = single.view(np.int32) >> 23 & 0xFF
            return np.where(exponents == 0xFF, np.nan, 2.0 ** (exponents - 127))
        if name == "float4_e2m1fn":
            return np.where(
                np.isnan(single), np.nan, single.clip(-6, 6).astype(dtype).astype(float)
            )
        if "int" not in name:
            rounded = single.astype(dtype)
            if down:
                rounded = np.where(
                    rounded > single, np.nextafter(rounded, np.array(-np.inf, dtype)), rounded
                )
            return rounded.astype(np.float64)
    low, high = _FOUR_BITS.get(name) or (np.iinfo(name).min, np.iinfo(name).max)
    whole = np.floor(single) if down else np.rint(single)
    return np.asarray(whole.clip(low, min(high, _LARGEST_S32)), np.float64)
