"""oneDNN's data types, and the ones among them that the harness can fill and check."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BITS = {
    "f32": 32,
    "f64": 64,
    "bf16": 16,
    "f16": 16,
    "s32": 32,
    "s16": 16,
    "s8": 8,
    "u8": 8,
    "f8_e5m2": 8,
    "f8_e4m3": 8,
    "f4_e2m1": 4,
    "e8m0": 8,
    "s4": 4,
    "u4": 4,
}

NUMPY_NAMES = {
    "f32": "float32",
    "bf16": "bfloat16",
    "f16": "float16",
    "s32": "int32",
    "s16": "int16",
    "s8": "int8",
    "u8": "uint8",
}
FLOATS = ("f32", "bf16", "f16")
_LARGEST_FLOATS = {"f32": (2 - 2.0**-23) * 2**127, "bf16": (2 - 2.0**-7) * 2**127, "f16": 65504.0}


@cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    if dtype == "bf16":
        import_module("ml_dtypes")  # Registers the name. Importing it can take a second.
    return np.dtype(NUMPY_NAMES[dtype])


def is_integer(dtype: str) -> bool:
    return dtype[0] in "su"


def largest_finite(dtype: str) -> float:
    return _LARGEST_FLOATS.get(dtype) or float(np.iinfo(numpy_type(dtype)).max)


def widened(values: Array) -> Array:
    """The same values in a type that numpy computes with: f32, or for s32 f64."""
    return values.astype(np.float64 if values.dtype == np.int32 else np.float32, copy=False)
