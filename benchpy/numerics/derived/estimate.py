"""Values together with the variance of the error that a kernel may have in them."""

from typing import Any, NamedTuple

import numpy as np

from benchpy.errors import InputError
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF
from benchpy.tensors.dtypes import Array

# A bound is this many standard deviations. A normal error exceeds it once in 10^15 elements.
DEVIATIONS = 8
# The relative variance of one f32 rounding, whose error is at worst uniform between -u and u.
ROUNDING = UNIT_ROUNDOFF**2 / 3
# The variance of flushing a denormal to zero.
FLUSH = (SMALLEST_NORMAL / 2) ** 2
# A step of 1 that may or may not be taken is no rare event, so its bound is 2.
DOUBT = (2 / DEVIATIONS) ** 2
LARGEST_F32 = float(np.finfo(np.float32).max)
# A reference that masks with its type's lowest value, here float64's, means minus infinity.
_INFINITE = 1e307


class NoRule(InputError):
    """The reference has used an operation whose error benchpy cannot follow."""


class Estimate(NamedTuple):
    """Floats are float64. Integers and booleans have a variance only where they are in doubt."""

    values: Array
    # It has the shape of the values. None means that they are exact.
    variance: Array | None = None

    @classmethod
    def constant(cls, value: Any) -> "Estimate":
        """A number or an array from the reference's source, which a kernel holds as f32."""
        values = np.asarray(value)
        if values.dtype.kind in "biu":
            return cls(values)
        if values.dtype.kind not in "fV":  # V is bf16.
            raise NoRule(f"there is no rule for values of type {values.dtype}")
        values = values.astype(np.float64, copy=False)
        is_rounded = (values != values.astype(np.float32)) & (np.abs(values) <= LARGEST_F32)
        if not is_rounded.any():
            return cls(values)
        return cls(values, np.where(is_rounded, ROUNDING * np.square(values), 0))

    @classmethod
    def evenly_spaced(cls, values: Array) -> "Estimate":
        """arange and linspace compute start + n * step, so a value near 0 has the start's error."""
        if values.dtype.kind != "f" or (values == np.trunc(values)).all():
            return cls.constant(values)
        values = values.astype(np.float64, copy=False)
        return cls(values, 4 * ROUNDING * (np.square(values) + np.square(values[0])))

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def whole_variance(self) -> Array:
        return np.broadcast_to(0.0, self.values.shape) if self.variance is None else self.variance

    @property
    def bound(self) -> Array:
        """How far a kernel's value may be off."""
        if self.variance is None:
            return np.zeros(())
        return np.asarray(DEVIATIONS * np.sqrt(self.variance))


def cleaned(variance: Array, values: Array) -> Array:
    """An infinite value has no error to track. Any other without a variance may be anything."""
    if np.isfinite(variance.sum()):
        return variance
    unknown = np.where(np.isnan(variance), np.inf, variance)
    return np.where(np.abs(values) < _INFINITE, unknown, 0)
