"""The types of a reference's tensors, by the names that numpy, ml_dtypes and PyTorch share."""

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from benchpy.tensors.dtypes import Array

# The types that a kernel may keep intermediate tensors in, the coarsest first.
NARROW = ("bfloat16", "float16")
# The mean variance of a rounding, as a share of (u x)^2, if log2(x) is evenly distributed.
_MEAN_ROUNDING = 1 / (8 * np.log(2))
_EXPONENT_BITS = np.uint64(0x7FF0_0000_0000_0000)


class Format(NamedTuple):
    # The largest relative error of one rounding.
    roundoff: float
    smallest_normal: float
    largest: float

    @property
    def relative_variance(self) -> float:
        return float(_MEAN_ROUNDING * self.roundoff**2)

    def rounding_variance(self, values: Array) -> Array:
        """That of rounding these values, or others that a kernel's form of a formula has there.

        The error is uniform within half a step, and a step is 2 u times the power of two below.
        """
        sizes = np.asarray(np.maximum(np.abs(values), self.smallest_normal), np.float64)
        powers = (sizes.view(np.uint64) & _EXPONENT_BITS).view(np.float64)
        variance = np.maximum(np.square(powers) / 3, _MEAN_ROUNDING * np.square(sizes))
        return np.where(values == 0, 0, self.roundoff**2 * variance)


@cache
def format_of(name: str) -> Format:
    """PyTorch has pairs of f4 in a type of their own."""
    name = name.removesuffix("_x2")
    limits = float_limits(numpy_type(name))
    return Format(float(limits.eps) / 2, float(limits.smallest_normal), float(limits.max))


def float_limits(dtype: Any) -> Any:
    """`np.finfo`, also for the types of ml_dtypes."""
    is_builtin = np.dtype(dtype).type.__module__ == "numpy"
    return import_module("numpy" if is_builtin else "ml_dtypes").finfo(dtype)


@cache
def numpy_type(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        import_module("ml_dtypes")  # Registers the name.
    return np.dtype(name)


@cache
def name_of(dtype: Any) -> str:
    """Of a numpy or a PyTorch type."""
    return dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")


def is_float(name: str) -> bool:
    return "float" in name


def is_complex(name: str) -> bool:
    return "complex" in name


def is_tiny_float(name: str) -> bool:
    """Whether it has 8 bits or fewer. Rounding to such a type is part of a formula."""
    return name.startswith(("float8_", "float6_", "float4_"))


def coarsest(*names: str) -> str:
    """Of the narrow types among these; empty if there is none."""
    for each in NARROW:
        if each in names:
            return each
    return ""


def type_of(values: Array, wanted: str) -> str:
    """The type of a result with these values, if its floats have the precision of `wanted`."""
    kind = values.dtype.kind
    if kind == "f":
        return {"complex64": "float32", "complex128": "float64"}.get(wanted, wanted)
    if kind == "c":
        return "complex128" if wanted in ("float64", "complex128") else "complex64"
    return name_of(values.dtype)


def widened(values: Array) -> Array:
    """Floats as float64, and complex numbers as complex128."""
    name = name_of(values.dtype)
    if is_float(name):
        return values.astype(np.float64, copy=False)
    return values.astype(np.complex128, copy=False) if is_complex(name) else values


def rounded(values: Array, name: str) -> Array:
    """To a float type and back, by way of the f32 value that a kernel has."""
    return values.astype(np.float32).astype(numpy_type(name)).astype(np.float64)
