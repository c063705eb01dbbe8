"""The data that conv, deconv and ip are checked on."""

from math import sqrt
from typing import TYPE_CHECKING

import numpy as np

from benchpy.numerics.bounds import OPERAND_ERRORS
from benchpy.numerics.expectation import DataSet
from benchpy.tensors import fills, named_fills
from benchpy.tensors.dtypes import BITS, Array, is_integer, largest_finite

if TYPE_CHECKING:
    from benchpy.drivers.base.weighted import Weighted

# On dense data one missing term moves a sum by at least 1/4, and the bound is about 2e-6 per
# term. From here on the margin is under four, so a second, exact data set counts the terms.
LONGEST_SHARP_SUM = 1 << 15
# The errors of narrowed operands grow like sqrt(K), and the bound like K. So a long sum is also
# checked with all but about this many of its terms zero.
_THINNED_TERMS = 256
# Without VNNI, oneDNN documents int8 results only for weights of 7 bits: larger ones saturate its
# 16-bit sums of two products. It also halves them if src is signed. `extreme` has no such limits.
_USUAL_INT8_WEIGHT = 64
# Deviations of a sum of integers: one at which f32 holds it, and one at which s32 does.
_EXACT_IN_F32, _INSIDE_S32 = 2**22, 2**28
# The deviation at which most outputs of a narrow type neither saturate nor lose a term.
_TELLING_DEVIATIONS = {"s8": 48, "u8": 96, "s16": 4096, "f16": 512, "bf16": 96}


def usual_sets(problem: "Weighted") -> list[DataSet]:
    if all(map(is_integer, problem.factor_types)):
        return _integer_sets(problem)
    terms = problem.terms
    if OPERAND_ERRORS[problem.fpmath] and not problem.allows_winograd:
        return [DataSet(), DataSet(fills.signs, exact=terms < 2**24)]
    if terms < LONGEST_SHARP_SUM or OPERAND_ERRORS[problem.fpmath]:
        return [DataSet()]
    # Winograd's errors stay far below one half only in sums of a few million terms.
    longest = 2**22 if problem.allows_winograd else 2**24
    thinned = {problem.factor_names[1]: fills.thinned(_THINNED_TERMS / terms)}
    return [DataSet(), DataSet(fills.signs, exact=terms < longest), DataSet(own_fills=thinned)]


def extreme_sets(problem: "Weighted") -> list[DataSet]:
    """Both factors over their whole range, unless s32 cannot hold that; then each in turn."""
    data, weights = problem.factor_names
    if "s16" not in problem.factor_types:
        whole_range = DataSet().changed(data, named_fills.extreme)
        return [
            whole_range.changed(weights, named_fills.extreme),
            DataSet().changed(data, named_fills.ends).changed(weights, named_fills.ends),
        ]
    types = dict(zip(problem.factor_names, problem.factor_types, strict=True))
    top = 3 * _INSIDE_S32 / 2**15 / sqrt(problem.terms)
    return [
        DataSet(own_fills={modest: _up_to(top, types[modest])}).changed(full, named_fills.extreme)
        for full, modest in ((data, weights), (weights, data))
    ]


def _integer_sets(problem: "Weighted") -> list[DataSet]:
    """Large values; and for a narrow output small ones too, whose sums it can tell apart."""
    (data, weights), (data_type, weights_type) = problem.factor_names, problem.factor_types
    step = 2 if problem.factor_types == ("s8", "s8") else 1
    # Values spread evenly up to `top` have a root mean square of top / sqrt(3).
    top = sqrt(3 * _EXACT_IN_F32 / sqrt(max(1, problem.terms)))
    most = min(top, _USUAL_INT8_WEIGHT) if BITS[weights_type] == 8 else top
    large = {data: _up_to(top, data_type), weights: _up_to(most, weights_type, step)}
    deviation = _TELLING_DEVIATIONS.get(problem.tensors()[problem.output_name].dtype)
    if not deviation:
        return [DataSet(own_fills=large)]
    product = deviation / _gain(problem) / sqrt(max(1, problem.terms))
    top = max(2, sqrt(3 * product))
    small = {
        data: _around_zero_point(problem, _up_to(top, data_type)),
        weights: _up_to(min(top, most), weights_type, step, (product / 2.5 / step) ** 2),
    }
    return [DataSet(own_fills=large), DataSet(own_fills=small)]


def _up_to(top: float, dtype: str, step: int = 1, share: float = 1) -> fills.Fill:
    return fills.whole(int(min(top, largest_finite(dtype), 2**15 - 1)), dtype != "u8", step, share)


def _gain(problem: "Weighted") -> float:
    """What the scales that the user gave do to a sum. The harness picks ones near 1."""
    src, weights, dst = (_given(problem, f"{each}_scales") or 1 for each in ("src", "wei", "dst"))
    return src * weights / dst


def _given(problem: "Weighted", name: str) -> float | None:
    return problem.operands[name].value if name in problem.operands else None


def _around_zero_point(problem: "Weighted", fill: fills.Fill) -> fills.Fill:
    zero_point, dtype = _given(problem, "src_zero_points"), problem.factor_types[0]

    def moved(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        limit = int(largest_finite(dtype))
        values = fill(rng, shape) + np.int64(zero_point or 0)
        return np.asarray(values.clip(0 if dtype == "u8" else -limit, limit))

    return moved if zero_point else fill
