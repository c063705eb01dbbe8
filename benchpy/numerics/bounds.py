"""Error bounds that several drivers share. docs/checking.md has the measured margins."""

import numpy as np

from benchpy.tensors.dtypes import Array

# u, the unit roundoff of f32: the largest relative error of one rounding.
UNIT_ROUNDOFF = 2.0**-24
# Below this, f32 loses precision, and a kernel may flush to zero.
SMALLEST_NORMAL = 2.0**-126

# The relative error that `--attr-fpmath` allows in an operand of a product, which a kernel may
# truncate to 8 or 11 bits.
OPERAND_ERRORS = {"strict": 0, "f16": 2.0**-10, "tf32": 2.0**-10, "bf16": 2.0**-7, "any": 2.0**-7}


def flushable(values: Array, bound: Array | float) -> Array:
    """Widen the bound so that a denormal result may be flushed to zero."""
    sizes = np.abs(values)
    return np.asarray(bound + np.where(sizes < SMALLEST_NORMAL, sizes, 0))


def sum_bound(values: Array, magnitude: Array, terms: Array | int) -> Array:
    """The error allowed in an f32 sum of products: u * (16 * S + 4 * sqrt(K) * |sum|).

    S is the sum of the K terms' magnitudes. Each addition errs by at most u times its partial sum,
    and the errors add like a random walk. With mixed signs, partial sums grow like sqrt(k). That
    gives a standard deviation of about u * S / 3 in the worst order, which is one sequential sum.
    If the terms' mean is not zero, partial sums grow linearly, which gives about u * sqrt(K) *
    |sum| / 4. The worst-case bound, K * u * S, would pass inputs rounded to f16. If the terms may
    all have one sign, see `drift`.
    """
    bound: Array = np.abs(values)
    bound *= 4 * np.sqrt(terms) * UNIT_ROUNDOFF
    bound += 16 * UNIT_ROUNDOFF * magnitude
    return bound


def cut_bound(error: float, sums: Array, magnitudes: Array, norms: Array) -> Array:
    """What cutting both operands of each product adds, if each may lose this share of itself.

    At worst that is a share of the terms' magnitudes, which in a long sum is more than the sum. But
    the mean loss scales the whole sum, and the rest is independent of a term's sign. Its deviation
    is at most 0.41 times the error and the terms' 2-norm, of which `norms` is an upper bound. The
    factor 4 is ten such deviations.
    """
    both = error * (2 + error)
    return np.asarray(np.minimum(both * magnitudes, both * np.abs(sums) + 4 * error * norms))


def conversion_error(values: Array) -> Array:
    """Return the error of converting integers to f32."""
    return np.asarray(np.abs(values - values.astype(np.float32)))


def is_short(values: Array) -> Array:
    """Mark the multiples of 2^-8 below 2^15. They fit in 23 bits, so f32 adds them exactly."""
    steps = values * 2.0**8
    return np.asarray((steps == np.rint(steps)) & (np.abs(values) < 2.0**15))


def as_f32(parameter: float) -> float:
    """Round a parameter to f32, which is how a kernel receives it."""
    return float(np.float32(parameter))
