"""Data whose exact results often lie halfway between two values of a narrow output type."""

from math import sqrt

import numpy as np

from benchpy.reference.reorder import store
from benchpy.tensors import fills
from benchpy.tensors.dtypes import Array, is_integer, is_signed, largest_finite, numpy_type

HINT = "Many results on this data are exact ties, which must round to the even neighbour."

# The types that hold fewer whole numbers than f32, with the first gap: all up to this are exact.
_WHOLE_UP_TO = {"bf16": 2**8, "f16": 2**11, "f8_e4m3": 16, "f8_e5m2": 8, "f4_e2m1": 4}
# Results of about this size seldom saturate an integer type.
_INTEGER_SIZE = 32


def has_ties(dtype: str) -> bool:
    return dtype != "f32"


def result_size(dtype: str) -> float:
    """The size of the results among which ties are most frequent.

    In a float type these are the odd numbers just beyond its run of whole numbers. In an integer
    type they are halves.
    """
    size = _INTEGER_SIZE if is_integer(dtype) else 1.5 * _WHOLE_UP_TO[dtype]
    return min(size, largest_finite(dtype) / 2)


def whole(top: float, dtype: str, step: int = 1, share: float = 1) -> fills.Fill:
    """Fill with whole numbers up to `top`, as far as the type holds them exactly."""
    limit = min(top, _WHOLE_UP_TO.get(dtype, largest_finite(dtype)), 2**15 - 1)
    return fills.whole(int(limit), is_signed(dtype), step, share)


def terms(top: float, dtype: str, output_type: str, share: float = 1) -> fills.Fill:
    """Like `whole`, but with halves too if only those can make a tie in the output's type."""
    if is_integer(dtype) or not is_integer(output_type):
        return whole(top, dtype, share=share)
    doubled = whole(2 * top, dtype, share=share)

    def halves(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return doubled(rng, shape) * np.float32(0.5)

    return halves


def addends(count: int, dtype: str, output_type: str) -> fills.Fill:
    """Fill with values of which a sum of `count` is often a tie."""
    return terms(max(1, result_size(output_type) * sqrt(3 / count)), dtype, output_type)


def lie_across(first: Array, second: Array, dtype: str, margin: float) -> Array:
    """Mark the pairs that round to different values, even after a relative error of `margin`.

    A narrow type can tell such a pair apart, however close the two are.
    """
    sizes = np.abs(first), np.abs(second)
    low, high = np.minimum(*sizes) * (1 + margin), np.maximum(*sizes) * (1 - margin)
    return np.asarray(store(low, numpy_type(dtype)) < store(high, numpy_type(dtype)))
