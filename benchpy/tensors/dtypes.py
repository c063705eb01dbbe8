"""oneDNN's data types, and two more that a user's function may take or give."""

import sys
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class DataType(NamedTuple):
    """A data type. Problems and specs refer to one by its name, which is what users type."""

    name: str
    bits: int
    is_integer: bool = False
    numpy_name: str = ""
    largest_finite: float = 0.0
    is_signed: bool = True

    def nbytes(self, count: int) -> int:
        """The size of `count` packed elements."""
        return -(-count * self.bits // 8)


DATA_TYPES = {
    each.name: each
    for each in (
        DataType("f32", 32, False, "float32", (2 - 2.0**-23) * 2**127),
        DataType("f64", 64, False, "float64", sys.float_info.max),
        DataType("bf16", 16, False, "bfloat16", (2 - 2.0**-7) * 2**127),
        DataType("f16", 16, False, "float16", 65504.0),
        DataType("s32", 32, True, "int32", 2.0**31 - 1),
        DataType("s16", 16, True, "int16", 2.0**15 - 1),
        DataType("s8", 8, True, "int8", 127.0),
        DataType("u8", 8, True, "uint8", 255.0, is_signed=False),
        DataType("f8_e5m2", 8, False, "float8_e5m2", 57344.0),
        DataType("f8_e4m3", 8, False, "float8_e4m3fn", 448.0),
        DataType("f4_e2m1", 4, False, "float4_e2m1fn", 6.0),
        DataType("e8m0", 8, False, "float8_e8m0fnu", 2.0**127, is_signed=False),
        DataType("s4", 4, True, "int4", 7.0),
        DataType("u4", 4, True, "uint4", 15.0, is_signed=False),
        DataType("s64", 64, True, "int64", 2.0**63),
        DataType("bool", 8, True, "bool", 1.0, is_signed=False),
    )
}
# The types that a command line may name, and those of them that a driver may take.
ONEDNN_TYPES = tuple(name for name in DATA_TYPES if name not in ("s64", "bool"))
SUPPORTED_TYPES = tuple(name for name in ONEDNN_TYPES if name != "f64")
FLOATS, FLOAT8_TYPES = ("f32", "bf16", "f16"), ("f8_e5m2", "f8_e4m3")
COMMON_TYPES = (*FLOATS, "s32", "s16", "s8", "u8")
BY_NUMPY_NAME = {each.numpy_name: each for each in DATA_TYPES.values()}
_UNPACKED = {"s4": "s8", "u4": "u8"}


@cache
def exact_type(dtype: str) -> np.dtype[Any]:
    """The numpy type with the same values. It spends a byte on a 4-bit value."""
    if not hasattr(np, name := DATA_TYPES[dtype].numpy_name):
        import_module("ml_dtypes")  # Registers the name.
    return np.dtype(name)


def numpy_type(dtype: str) -> np.dtype[Any]:
    """The type of an array of logical values. 4-bit integers are held in 8 bits."""
    return exact_type(_UNPACKED.get(dtype, dtype))


def is_packed(dtype: str) -> bool:
    """Whether two values share a byte."""
    return DATA_TYPES[dtype].bits < 8


def is_signed(dtype: str) -> bool:
    return DATA_TYPES[dtype].is_signed


def lowest(dtype: str) -> float:
    """The lowest finite value of a signed type, and 0 for another."""
    return -largest_finite(dtype) - is_integer(dtype) if is_signed(dtype) else 0


def is_integer(dtype: str) -> bool:
    return DATA_TYPES[dtype].is_integer


def largest_finite(dtype: str) -> float:
    return DATA_TYPES[dtype].largest_finite


def widened(values: Array) -> Array:
    """Convert to a type that numpy can compute with, exactly: f32 unless that is too narrow."""
    is_wide = values.dtype == np.int32 or values.itemsize > 4
    return values.astype(np.float64 if is_wide else np.float32, copy=False)
