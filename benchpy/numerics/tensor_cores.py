"""The error of sums of products on a GPU's tensor cores, beyond that of f32 arithmetic.

They add a few products at a time to a sum, and truncate where f32 would round. Every truncation
moves the sum towards zero, so the error is a bias, which grows with the number of terms K and not
with its root. Worst errors measured on an H200, in units of u times the terms' magnitudes S:

    operands                     K = 1,024   K = 8,192
    bf16, both signs                     6          15
    bf16, all positive                  53         647
    f8_e4m3                            892         231
    f8_e4m3, fast accumulation       5,988       9,728
"""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from benchpy.grammar.attributes import Attributes
from benchpy.numerics.bounds import UNIT_ROUNDOFF
from benchpy.numerics.precision import RELAXED_MODES
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_integer

# A step takes at least 8 terms, and loses up to one ulp, which is 2 u of the partial sum.
LOSS_PER_TERM = 2 * UNIT_ROUNDOFF / 8
# With 8-bit floats, the sums have only about 14 bits. These are twice the measured errors or more:
# if the sums move on to f32 every few steps, and if they never do.
_NARROW_SUMS, _FAST_NARROW_SUMS = 2**11 * UNIT_ROUNDOFF, 2**15 * UNIT_ROUNDOFF


class TensorCores(NamedTuple):
    # The share of S that narrow sums may lose.
    narrow_loss: float = 0.0

    @classmethod
    def of(cls, types: Collection[str], attributes: Attributes) -> Self | None:
        """None unless a product of these types may run on them. They add integers exactly."""
        is_f32 = "f32" in types and attributes.fpmath.startswith("strict")
        if not attributes.on_gpu or is_f32 or all(map(is_integer, types)):
            return None
        if any(DATA_TYPES[each].bits > 8 for each in types):
            return cls()
        return cls(_FAST_NARROW_SUMS if attributes.acc_mode in RELAXED_MODES else _NARROW_SUMS)

    def bound(self, sums: Array, magnitudes: Array, terms: Array | int) -> Array:
        """K steps' losses. The mean size of the partial sums is under |sum| + 2 S / sqrt(K).

        That of a random walk is about 0.6 S / sqrt(K), and in rare sums three times as much.
        """
        partial_sums = terms * np.abs(sums) + 2 * np.sqrt(terms) * magnitudes
        return np.asarray(LOSS_PER_TERM * partial_sums + self.narrow_loss * magnitudes)
