"""Conversion between data types. In logical order, a change of layout is no change at all."""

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
    """The value to store. `addend` is the sum post-op's share of the old dst."""
    real = src_scale * (src.astype(np.float64) - src_zero_point) + addend
    return np.asarray(real / dst_scale + dst_zero_point)


def store(values: Array, dtype: DTypeLike, down: bool = False) -> Float64Array:
    """What a type keeps of f32 values: the nearest, ties to even, or if `down` the largest that
    is not above them. Integers saturate."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
        if not np.issubdtype(dtype, np.integer):
            kept = single.astype(dtype)
            if down:
                kept = np.where(kept > single, np.nextafter(kept, np.array(-np.inf, dtype)), kept)
            return kept.astype(np.float64)
    limits, whole = np.iinfo(np.dtype(dtype).name), np.floor(single) if down else np.rint(single)
    return np.asarray(whole.clip(limits.min, min(limits.max, _LARGEST_S32)), np.float64)
