"""Error bounds that several drivers share. docs/checking.md has the measured margins."""

from math import sqrt

import numpy as np

from benchpy.tensors.dtypes import Array

# The unit roundoff of f32: one rounding moves a value by at most this share of itself.
UNIT_ROUNDOFF = 2.0**-24
# Below this, f32 loses precision, and a kernel may flush to zero.
SMALLEST_NORMAL = 2.0**-126

# What `--attr-fpmath` lets a kernel do to an operand of a product: cut it to 8 or 11 bits.
OPERAND_ERRORS = {"strict": 0, "f16": 2.0**-10, "tf32": 2.0**-10, "bf16": 2.0**-7, "any": 2.0**-7}


def flushable(values: Array, bound: Array | float) -> Array:
    """The bound, with room for a denormal result to be flushed to zero."""
    sizes = np.abs(values)
    return np.asarray(bound + np.where(sizes < SMALLEST_NORMAL, sizes, 0))


def sum_bound(values: Array, magnitude: Array, terms: int) -> Array:
    """The error allowed in an f32 sum of products: u * (16 * S + 4 * sqrt(K) * |sum|).

    S is the sum of the K terms' magnitudes. Each addition errs by at most u times its partial
    sum, and the errors add like a random walk. With mixed signs partial sums grow like sqrt(k),
    which gives a deviation of about u * S / 3 for the worst order, one long chain. With a drift
    they grow linearly to the sum, which gives about u * sqrt(K) * |sum| / 4. The worst case,
    K * u * S, would pass inputs cut to f16.
    """
    bound: Array = np.abs(values)
    bound *= 4 * sqrt(terms) * UNIT_ROUNDOFF
    bound += 16 * UNIT_ROUNDOFF * magnitude
    return bound


def conversion_error(values: Array) -> Array:
    """Of integers that become f32."""
    return np.asarray(np.abs(values - values.astype(np.float32)))


def is_short(values: Array) -> Array:
    """Multiples of 2^-8 below 2^15 have 23 bits, so that their sums are exact in any order."""
    steps = values * 2.0**8
    return np.asarray((steps == np.rint(steps)) & (np.abs(values) < 2.0**15))


def as_f32(parameter: float) -> float:
    """A parameter as a kernel gets it."""
    return float(np.float32(parameter))
