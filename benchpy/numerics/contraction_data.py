"""The data that a contraction is checked on."""

from collections.abc import Mapping
from math import prod, sqrt

import numpy as np

from benchpy.numerics.contraction import LONG_SUM, Contraction, Factor
from benchpy.numerics.data_sets import DataSet, DataSets, special_for_sums
from benchpy.numerics.operands import Operand
from benchpy.tensors import fills, named_fills
from benchpy.tensors.dtypes import DATA_TYPES, Array, largest_finite
from benchpy.tensors.spec import Kind

# The errors of narrowed operands grow like sqrt(K), and the bound like K. So a long sum is also
# checked with all but about this many of its terms zero.
_THINNED_TERMS = 256
# Without VNNI, oneDNN documents int8 results only for weights of 7 bits: larger ones saturate its
# 16-bit sums of two products. It also halves them if src is signed. `extreme` has no such limits.
_USUAL_INT8_WEIGHT = 64
# Integer sums with the first standard deviation are exact in f32, and with the second fit s32.
_EXACT_IN_F32, _INSIDE_S32 = 2**22, 2**28
# For each narrow output type, a standard deviation of the sums at which most outputs neither
# saturate nor round a missing term away.
_NARROW_OUTPUT_DEVIATIONS = {"s8": 48, "u8": 96, "s16": 4096, "f16": 512, "bf16": 96}


def data_sets_for(sums: Contraction, operands: Mapping[str, Operand]) -> DataSets:
    """Return the data sets. They are sized to suit the scales and zero points in `operands`."""
    default = _integer_sets(sums, operands) if sums.has_integer_factors else _float_sets(sums)
    return DataSets(
        default,
        sums.left.name,
        special_for_sums(default[0], sums.left.name, spreads_nan=bool(sums.algorithm_bound)),
        _extreme_integer_sets(sums) if sums.sums_integers else (),
    )


def _float_sets(sums: Contraction) -> list[DataSet]:
    terms = sums.terms
    if sums.operand_error and not sums.algorithm_bound:
        return [DataSet(), DataSet(fills.signs, exact=terms < 2**24)]
    if terms < LONG_SUM or sums.operand_error:
        return [DataSet()]
    # Winograd's errors stay far below one half only in sums of a few million terms.
    longest = 2**22 if sums.algorithm_bound else 2**24
    thinned = {sums.right.name: fills.thinned(_THINNED_TERMS / terms)}
    return [DataSet(), DataSet(fills.signs, exact=terms < longest), DataSet(own_fills=thinned)]


def _extreme_integer_sets(sums: Contraction) -> list[DataSet]:
    """Give both factors their whole range, or one at a time if the sums would overflow s32."""
    left, right = sums.left, sums.right
    if "s16" not in (left.spec.dtype, right.spec.dtype):
        return [
            DataSet().changed(left.name, change).changed(right.name, change)
            for change in (named_fills.extreme, named_fills.ends)
        ]
    top = 3 * _INSIDE_S32 / 2**15 / sqrt(sums.terms)
    return [
        DataSet(own_fills={small.name: _up_to(top, small)}).changed(full.name, named_fills.extreme)
        for full, small in ((left, right), (right, left))
    ]


def _integer_sets(sums: Contraction, operands: Mapping[str, Operand]) -> list[DataSet]:
    """Use large values. For a narrow output type, add a set of small ones that it can resolve."""
    left, right, root = sums.left, sums.right, sqrt(max(1, sums.terms))
    step = 2 if left.spec.dtype == right.spec.dtype == "s8" else 1
    # Values spread evenly up to `top` have a root mean square of top / sqrt(3).
    top = sqrt(3 * _EXACT_IN_F32 / root)
    most = min(top, _USUAL_INT8_WEIGHT) if DATA_TYPES[right.spec.dtype].bits == 8 else top
    large = {left.name: _up_to(top, left), right.name: _up_to(most, right, step)}
    deviation = _NARROW_OUTPUT_DEVIATIONS.get(sums.output.spec.dtype)
    if not deviation:
        return [DataSet(own_fills=large)]
    product = deviation / _gain(sums, operands) / root
    top = max(2, sqrt(3 * product))
    zero_point = operands[left.zero_points].value if left.zero_points else None
    small = {
        left.name: _around(zero_point, left, _up_to(top, left)),
        right.name: _up_to(min(top, most), right, step, (product / 2.5 / step) ** 2),
    }
    return [DataSet(own_fills=large), DataSet(own_fills=small)]


def _up_to(top: float, factor: Factor, step: int = 1, share: float = 1) -> fills.Fill:
    dtype = factor.spec.dtype
    return fills.whole(int(min(top, largest_finite(dtype), 2**15 - 1)), dtype != "u8", step, share)


def _gain(sums: Contraction, operands: Mapping[str, Operand]) -> float:
    """Return the factor by which the user's scales multiply a sum. Random scales are near 1."""
    given = {
        each.spec.belongs_to: each.value or 1
        for each in operands.values()
        if each.spec.kind is Kind.SCALES
    }
    factor_scales = prod(given.get(each.name, 1) for each in (sums.left, sums.right))
    return factor_scales / given.get(sums.output.name, 1)


def _around(zero_point: float | None, factor: Factor, fill: fills.Fill) -> fills.Fill:
    def moved(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        limit = int(largest_finite(factor.spec.dtype))
        values = fill(rng, shape) + np.int64(zero_point or 0)
        return np.asarray(values.clip(0 if factor.spec.dtype == "u8" else -limit, limit))

    return moved if zero_point else fill
