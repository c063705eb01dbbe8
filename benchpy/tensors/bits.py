"""Arrays as raw memory: their addresses, their bits, and the bytes that mark them as unwritten."""

import numpy as np

from benchpy.tensors.dtypes import Array

# Every byte of a fresh buffer. Read as any floating-point type, it is NaN.
POISON = 0xFF
# Every byte of an output before a second call. Read as any type, it is large and finite.
JUNK = 0x7B


def is_poison(values: Array) -> bool:
    return not values.tobytes().strip(bytes([POISON]))


def same_bits(first: Array, second: Array) -> bool:
    return np.array_equal(as_bits(first), as_bits(second))


def as_bits(values: Array) -> Array:
    """A view as unsigned integers of the same size."""
    return values.view(f"u{values.itemsize}")


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
