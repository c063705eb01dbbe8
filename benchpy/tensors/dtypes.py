"""oneDNN's data types, and the ones among them that the harness can fill and check."""

from typing import Any

import ml_dtypes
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

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f16": np.dtype(np.float16),
    "s32": np.dtype(np.int32),
    "s16": np.dtype(np.int16),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}


def is_integer(dtype: str) -> bool:
    return dtype[0] in "su"
