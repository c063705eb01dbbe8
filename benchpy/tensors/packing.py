"""4-bit values in memory: two to a byte, with the even offset in the low half."""

import numpy as np

from benchpy.tensors.bits import as_bits
from benchpy.tensors.dtypes import Array, numpy_type


def unpacked(packed: Array, dtype: str) -> Array:
    """A flat array of the logical type, with two elements for each byte."""
    pairs = packed.astype("<u2")
    pairs |= pairs << 4
    pairs &= 0x0F0F
    codes = pairs.view(np.uint8)
    if dtype == "s4":
        codes ^= 8
        codes -= 8
    return codes.view(numpy_type(dtype))


def packed(values: Array) -> Array:
    """The bytes of a flat array with an even number of elements."""
    pairs = as_bits(values).view("<u2") & 0x0F0F
    pairs |= pairs >> 4
    return np.asarray(pairs.astype(np.uint8))
