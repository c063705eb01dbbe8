"""Ways in which a kernel may misread an operand. Each takes its values as float64."""

from functools import partial

import numpy as np
from source_mutants import rounded

from benchpy.tensors.dtypes import DATA_TYPES, is_integer, is_signed, largest_finite, lowest
from benchpy.tensors.spec import Kind


def without_slice(axis, place, x):
    np.moveaxis(x, axis, 0)[place] = 0
    return x


def with_other_sign(dtype, x):
    """As the type of the other signedness."""
    span = 2 ** DATA_TYPES[dtype].bits
    return x % span if is_signed(dtype) else np.where(x >= span / 2, x - span, x)


def mutants_of(spec):
    """By description."""
    dtype, bits = spec.dtype, DATA_TYPES[spec.dtype].bits
    found = {
        "dropped": np.ones_like if spec.kind is Kind.SCALES else np.zeros_like,
        "without its sign": np.abs,
        "as its first value throughout": lambda x: np.full_like(x, x.flat[0]),
    }
    for axis in (axis for axis, size in enumerate(spec.shape) if size > 1):
        found[f"shifted along axis {axis}"] = partial(np.roll, shift=1, axis=axis)
        found[f"without the end of axis {axis}"] = partial(without_slice, axis, -1)
        found[f"without the middle of axis {axis}"] = partial(
            without_slice, axis, spec.shape[axis] // 2
        )
    if is_integer(dtype) and bits <= 8:
        top = largest_finite(dtype)
        return found | {
            "without its lowest bit": lambda x: x // 2 * 2,
            "without its highest bit": lambda x: x % 2 ** (bits - 1),
            "clamped to half its range": lambda x: x.clip(lowest(dtype) // 2, top // 2),
            "clamped to one value less": lambda x: x.clip(lowest(dtype) + 1, top - 1),
            "with the other signedness": partial(with_other_sign, dtype),
        }
    if is_integer(dtype):
        return found
    return found | {
        "rounded to bf16": lambda x: rounded(x, "bfloat16"),
        "rounded to f16": lambda x: rounded(x, "float16"),
        "rounded to f8": lambda x: rounded(x, "float8_e5m2"),
        "cut to a power of two": lambda x: np.ldexp(np.sign(x), np.frexp(x)[1] - 1),
        "clamped to 4": lambda x: x.clip(-4, 4),
        "clamped to 100": lambda x: x.clip(-100, 100),
        "with small values as zero": lambda x: np.where(np.abs(x) < 2.0**-6, 0, x),
    }
