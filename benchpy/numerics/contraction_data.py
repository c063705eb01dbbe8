"""The data that a contraction is checked on."""

from collections.abc import Mapping
from functools import partial
from math import prod, sqrt

import numpy as np

from benchpy.numerics import ties
from benchpy.numerics.contraction import LONG_SUM, Contraction, Factor
from benchpy.numerics.data_sets import DataSet, DataSets, special_for_sums
from benchpy.numerics.long_sums import MISSING_TERM_HINT, balanced
from benchpy.numerics.operands import Operand
from benchpy.tensors import fills, named_fills
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_integer, is_signed, largest_finite
from benchpy.tensors.spec import Kind, TensorSpec

# The errors of narrowed operands grow like sqrt(K), and the bound like K. So a long sum is also
# checked with all but about this many of its terms zero.
_THINNED_TERMS = 256
# With this few terms in a sum, operands of under 18 significant bits exceed the bound.
_FEWEST_TERMS = 2
# Dense data shows both lost precision and a missing term in sums of up to this many terms.
_SHORT_SUM = 16
_PRECISION_HINT = (
    "In this data few terms of each sum are not zero, so the bound is tight. Look for operands or "
    "partial sums with less precision than f32."
)
# Without VNNI, oneDNN documents int8 results only for weights of 7 bits: larger ones saturate its
# 16-bit sums of two products. It also halves them if src is signed. `extreme` has no such limits.
_USUAL_INT8_WEIGHT = 64
# Integer sums with the first standard deviation are exact in f32, and with the second fit s32.
_EXACT_IN_F32, _INSIDE_S32 = 2**22, 2**28
# For each narrow output type, a standard deviation of the sums at which most outputs neither
# saturate nor round a missing term away.
_NARROW_OUTPUT_DEVIATIONS = {"s8": 48, "u8": 96, "s16": 4096, "f16": 512, "bf16": 96}
_NARROW_OUTPUT_DEVIATIONS |= {"f8_e4m3": 8, "f8_e5m2": 4, "f4_e2m1": 2}


def data_sets_for(
    sums: Contraction,
    operands: Mapping[str, Operand],
    specs: Mapping[str, TensorSpec],
    is_costly: bool,
) -> DataSets:
    """Return the data sets. They are sized to suit the scales and zero points in `operands`.

    If the problem `is_costly`, the set that only looks for lost bits is left to `--fill=special`.
    """
    usual, *last = _integer_sets(sums, operands) if sums.has_integer_factors else _float_sets(sums)
    default = [usual, *_sets_for_narrow_outputs(sums, operands, specs), *last]
    special = special_for_sums(usual, sums.left.name, spreads_nan=bool(sums.algorithm_bound))
    (special if is_costly else default).extend(_sets_for_lost_bits(sums))
    extreme = _extreme_integer_sets(sums) if sums.sums_integers else ()
    has_zero_points = sums.left.zero_points or sums.right.zero_points
    # A product of coarse values is a multiple of 1/4 that is at most 9.
    is_exact = 36 * sums.terms < 2**24 and not sums.algorithm_bound and not has_zero_points
    return DataSets(default, sums.left.name, special, extreme, exact_if_coarse=is_exact)


def is_exact_on_signs(sums: Contraction, terms: int) -> bool:
    """Whether sums of this many terms of ±1 are exact, or for Winograd within far less than 1/2."""
    if sums.algorithm_bound:
        return terms < 2**22 and not sums.operand_error
    return terms < 2**24


def _float_sets(sums: Contraction) -> list[DataSet]:
    terms, sets = sums.terms, [DataSet()]
    signs = DataSet(fills.signs, exact=is_exact_on_signs(sums, terms), hint=MISSING_TERM_HINT)
    if sums.operand_error:
        return sets if sums.algorithm_bound else [*sets, signs]
    if terms >= LONG_SUM:
        thinned = {sums.right.name: fills.thinned(_THINNED_TERMS / terms)}
        sets += [signs, DataSet(own_fills=thinned, hint=_PRECISION_HINT)]
    return sets


def _sets_for_lost_bits(sums: Contraction) -> list[DataSet]:
    has_f32 = "f32" in (sums.left.spec.dtype, sums.right.spec.dtype)
    if not has_f32 or sums.terms <= _SHORT_SUM or sums.operand_error or sums.algorithm_bound:
        return []
    fewest = {sums.right.name: partial(_at_both_ends, sums)}
    return [DataSet(own_fills=fewest, hint=_PRECISION_HINT)]


def _at_both_ends(sums: Contraction, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Leave about two terms in each sum, all in the first and last channel or image that it spans.

    The reference skips the others, so this data costs little even in a large problem.
    """
    values, axis = np.zeros(shape, np.float32), sums.summed_axes[0]
    ends = values.swapaxes(0, axis)[:: max(1, shape[axis] - 1)]
    share = _FEWEST_TERMS / len(ends) / prod(shape[each] for each in sums.summed_axes[1:])
    ends[...] = (fills.dense if share >= 1 else fills.thinned(share))(rng, ends.shape)
    return values


def _sets_for_narrow_outputs(
    sums: Contraction, operands: Mapping[str, Operand], specs: Mapping[str, TensorSpec]
) -> list[DataSet]:
    """Return a set whose sums are small although no term is, and one whose sums are often ties."""
    output_type, sets = sums.output.spec.dtype, []
    is_narrow = any(ties.has_ties(each.dtype) for each in specs.values() if each.role.is_written)
    if not is_narrow or not sums.terms or not is_exact_on_signs(sums, sums.terms):
        return []
    if sums.terms > _SHORT_SUM and is_signed(sums.right.spec.dtype) and not _holds_every_sum(sums):
        sets.append(_cancelling(sums, operands, specs))
    if ties.has_ties(output_type) and not sums.algorithm_bound:
        sets.append(_tying(sums, operands, specs))
    return sets


def _holds_every_sum(sums: Contraction) -> bool:
    return sums.sums_integers and sums.output.spec.dtype == "s32"


def _cancelling(
    sums: Contraction, operands: Mapping[str, Operand], specs: Mapping[str, TensorSpec]
) -> DataSet:
    """Make the left factor constant and the right one balanced. Each term moves dst by about 1."""
    left, step, signs = sums.left, _weight_step(sums), balanced(sums.summed_axes)
    size = 1
    if sums.has_integer_factors:
        size = min(max(1, round(1 / abs(_gain(sums, operands)) / step)), _USUAL_INT8_WEIGHT)
    own_fills = round_operands(operands, specs) | {
        left.name: _around(
            _zero_point(left, operands), left, lambda _, shape: np.full(shape, size)
        ),
        sums.right.name: lambda rng, shape: signs(rng, shape) * step,
    }
    return DataSet(
        own_fills=own_fills, exact=size * step * sums.terms < 2**24, hint=MISSING_TERM_HINT
    )


def _tying(
    sums: Contraction, operands: Mapping[str, Operand], specs: Mapping[str, TensorSpec]
) -> DataSet:
    """Use small whole numbers, sized so that the sums fall where the output's type has ties."""
    left, right, output_type = sums.left, sums.right, sums.output.spec.dtype
    product = ties.result_size(output_type) / abs(_gain(sums, operands)) / sqrt(sums.terms)
    # Factors of seven bits are exact under any `--attr-fpmath`.
    top = min(max(1, sqrt(3 * product)), _USUAL_INT8_WEIGHT)
    share = max(product**2, _FEWEST_TERMS / sums.terms)
    weights = ties.terms(top, right.spec.dtype, output_type, share)
    if sums.has_integer_factors:
        weights = _up_to(top, right, _weight_step(sums), share)
    own_fills = round_operands(operands, specs) | {
        left.name: _around(_zero_point(left, operands), left, _up_to(top, left)),
        right.name: weights,
    }
    if "bias" in specs and is_integer(output_type) and not is_integer(specs["bias"].dtype):
        scale = operands["dst_scales"].value if "dst_scales" in operands else None
        own_fills["bias"] = partial(_odd_halves, scale if scale and scale in range(257) else 1)
    return DataSet(
        own_fills=own_fills, exact=2 * top**2 * sums.terms * min(1, share) < 2**23, hint=ties.HINT
    )


def round_operands(
    operands: Mapping[str, Operand], specs: Mapping[str, TensorSpec]
) -> dict[str, fills.Fill]:
    """Give the bias, the old dst and the random operands values that add no rounding error."""
    inputs = {name: spec for name, spec in specs.items() if spec.role.is_filled}
    given = {name for name, each in operands.items() if each.value is not None}
    return {
        name: fills.whole(2, signed=is_signed(spec.dtype) and spec.kind is not Kind.SCALES)
        for name, spec in inputs.items()
        if name not in given and spec.kind is not Kind.ZERO_POINTS
    }


def _odd_halves(scale: float, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return (scale * (rng.integers(-4, 4, shape) + 0.5)).astype(np.float32)


def _weight_step(sums: Contraction) -> int:
    return 2 if sums.left.spec.dtype == sums.right.spec.dtype == "s8" else 1


def _zero_point(factor: Factor, operands: Mapping[str, Operand]) -> float | None:
    return operands[factor.zero_points].value if factor.zero_points else None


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
    step = _weight_step(sums)
    # Values spread evenly up to `top` have a root mean square of top / sqrt(3).
    top = sqrt(3 * _EXACT_IN_F32 / root)
    most = min(top, _USUAL_INT8_WEIGHT) if DATA_TYPES[right.spec.dtype].bits == 8 else top
    large = {left.name: _up_to(top, left), right.name: _up_to(most, right, step)}
    deviation = _NARROW_OUTPUT_DEVIATIONS.get(sums.output.spec.dtype)
    if not deviation:
        return [DataSet(own_fills=large)]
    product = deviation / _gain(sums, operands) / root
    top = max(2, sqrt(3 * product))
    small = {
        left.name: _around(_zero_point(left, operands), left, _up_to(top, left)),
        right.name: _up_to(min(top, most), right, step, (product / 2.5 / step) ** 2),
    }
    return [DataSet(own_fills=large), DataSet(own_fills=small)]


def _up_to(top: float, factor: Factor, step: int = 1, share: float = 1) -> fills.Fill:
    dtype = factor.spec.dtype
    return fills.whole(
        int(min(top, largest_finite(dtype), 2**15 - 1)), is_signed(dtype), step, share
    )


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
        return np.asarray(values.clip(-limit if is_signed(factor.spec.dtype) else 0, limit))

    return moved if zero_point else fill
