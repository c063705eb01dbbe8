"""Conversion between data types. Arrays are in logical order, so layouts play no part here."""

import numpy as np
from numpy.typing import DTypeLike

from .window import Array, Float64Array

# The largest f32 below 2^31.
_LARGEST_S32 = 2147483520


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
    """
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
        if not np.issubdtype(dtype, np.integer):
            rounded = single.astype(dtype)
            if down:
                rounded = np.where(
                    rounded > single, np.nextafter(rounded, np.array(-np.inf, dtype)), rounded
                )
            return rounded.astype(np.float64)
    limits, whole = np.iinfo(np.dtype(dtype).name), np.floor(single) if down else np.rint(single)
    return np.asarray(whole.clip(limits.min, min(limits.max, _LARGEST_S32)), np.float64)
