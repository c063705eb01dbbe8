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


@cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    if dtype == "bf16":
        import_module("ml_dtypes")  # Registers the name. Importing it can take a second.
    return np.dtype(NUMPY_NAMES[dtype])


def is_integer(dtype: str) -> bool:
    return dtype[0] in "su"
