"""The data that a contraction is checked on."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod, sqrt

import numpy as np

from benchpy.numerics import ties
from benchpy.numerics.contraction import LONG_SUM, Contraction, Factor
from benchpy.numerics.data_sets import DataSet, DataSets, special_for_sums
from benchpy.numerics.expectation import Tensors
from benchpy.numerics.long_sums import MISSING_TERM_HINT, balanced
from benchpy.numerics.operands import Operand
from benchpy.tensors import fills, named_fills
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_integer, is_signed, largest_finite, lowest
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
_FPMATH_HINT = "Look for operands with fewer bits than --attr-fpmath allows."
# Without VNNI, oneDNN documents int8 results only for weights of 7 bits: larger ones saturate its
# 16-bit sums of two products, unless src is small. It also halves them if src is signed. `extreme`
# has no such limits.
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
    uneven = _uneven_sets(sums, operands, is_costly)
    return DataSets(
        default,
        sums.left.name,
        special,
        extreme,
        exact_if_coarse=is_exact,
        fits_outputs=True,
        uneven=uneven,
    )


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


def _uneven_sets(
    sums: Contraction, operands: Mapping[str, Operand], is_costly: bool
) -> list[DataSet]:
    """A factor of 8 bits or fewer gets a set in which it takes every value."""
    left, right = sums.left, sums.right
    narrow = [each for each in (left, right) if DATA_TYPES[each.spec.dtype].bits <= 8]
    sets = [_with_every_value(sums, operands, each) for each in narrow if sums.terms > 1]
    if len(narrow) == 2 or sums.has_integer_factors:
        return sets
    own_fills: dict[str, fills.Fill] = {each.name: fills.dense for each in narrow}
    if is_costly and not narrow:
        spread = partial(fills.spread, low=-1, high=10)
        own_fills[right.name] = partial(_at_both_ends, sums, fill=spread)
    return [*sets, DataSet(own_fills=own_fills)]


def _with_every_value(sums: Contraction, operands: Mapping[str, Operand], full: Factor) -> DataSet:
    """Unless the sums are exact and stored whole, each has few terms, so that one value shows."""
    is_left, step = full is sums.left, _weight_step(sums)
    other, share = sums.right if is_left else sums.left, _FEWEST_TERMS / sums.terms
    every_value = fills.every_value(full.spec.dtype, True, 1 if is_left else step)
    own_fills: dict[str, fills.Fill]
    if sums.has_integer_factors:
        is_whole = sums.sums_integers and sums.output.spec.dtype in ("s32", "f32")
        small = _up_to(
            3 if is_whole else 1, other, step if is_left else 1, 1 if is_whole else share / 2
        )
        moved = [other]
        if not is_left and is_signed(other.spec.dtype):  # With 128 added, these fit 7 bits.
            small, moved = partial(_negated, small), []
        own_fills = {full.name: every_value, other.name: small}
    elif is_left:
        own_fills = {full.name: every_value, other.name: fills.thinned(share)}
        moved = [other]
    else:  # Only a sparse right factor makes the bound tighter.
        own_fills = {full.name: fills.thinned(share, every_value), other.name: fills.dense}
        moved = []
    hint = f"In this data {full.name} takes every value of its type."
    return DataSet(own_fills=own_fills, derive=_around_zero_points(operands, *moved), hint=hint)


def _negated(fill: fills.Fill, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(-np.abs(fill(rng, shape)))


def _sets_for_lost_bits(sums: Contraction) -> list[DataSet]:
    has_f32 = "f32" in (sums.left.spec.dtype, sums.right.spec.dtype)
    if not has_f32 or sums.terms <= _SHORT_SUM or sums.algorithm_bound:
        return []
    fewest: dict[str, fills.Fill] = {sums.right.name: partial(_at_both_ends, sums)}
    if sums.operand_error:  # The bound takes each left value for the largest, so they are alike.
        return [DataSet(own_fills=fewest | {sums.left.name: _just_above_one}, hint=_FPMATH_HINT)]
    return [DataSet(own_fills=fewest | {sums.left.name: _partly_small}, hint=_PRECISION_HINT)]


def _just_above_one(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    values = fills.scaled(1 / 32)(rng, shape)
    return np.asarray(values + np.sign(values))


def _partly_small(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    values = fills.dense(rng, shape)
    values.flat[rng.integers(max(1, values.size), size=values.size // 8)] *= 2.0**-9
    return values


def _at_both_ends(
    sums: Contraction,
    rng: np.random.Generator,
    shape: tuple[int, ...],
    fill: fills.Fill = fills.dense,
) -> Array:
    """Leave about two terms in each sum, all in the first and last channel or image that it spans.

    The reference skips the others, so this data costs little even in a large problem.
    """
    values, axis = np.zeros(shape, np.float32), sums.summed_axes[0]
    ends = values.swapaxes(0, axis)[:: max(1, shape[axis] - 1)]
    share = _FEWEST_TERMS / len(ends) / prod(shape[each] for each in sums.summed_axes[1:])
    ends[...] = fills.thinned(share, fill)(rng, ends.shape)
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
        left.name: lambda _, shape: np.full(shape, size),
        sums.right.name: lambda rng, shape: signs(rng, shape) * step,
    }
    return DataSet(
        own_fills=own_fills,
        exact=size * step * sums.terms < 2**24,
        derive=_around_zero_points(operands, left, sums.right),
        hint=MISSING_TERM_HINT,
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
        left.name: _up_to(top, left),
        right.name: weights,
    }
    if "bias" in specs and is_integer(output_type) and not is_integer(specs["bias"].dtype):
        scale = operands["dst_scales"].value if "dst_scales" in operands else None
        own_fills["bias"] = partial(_odd_halves, scale if scale and scale in range(257) else 1)
    return DataSet(
        own_fills=own_fills,
        exact=2 * top**2 * sums.terms * min(1, share) < 2**23,
        derive=_around_zero_points(operands, left, right),
        hint=ties.HINT,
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
    # Terms of one sign add up linearly. Those of 1 or 2 have a mean product of 2.25.
    is_one_signed = not (is_signed(left.spec.dtype) or is_signed(right.spec.dtype))
    product = deviation / abs(_gain(sums, operands)) / (root**2 if is_one_signed else root)
    top, share = max(2, sqrt(3 * product)), product / 2.5 / step
    small = {
        left.name: _up_to(top, left),
        right.name: _up_to(min(top, most), right, step, share if is_one_signed else share**2),
    }
    around = _around_zero_points(operands, left, right)
    return [DataSet(own_fills=large), DataSet(own_fills=small, derive=around)]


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


def _around_zero_points(
    operands: Mapping[str, Operand], *factors: Factor
) -> Callable[[Tensors], Tensors] | None:
    """Add their zero points to these factors, so that the products are of the values as drawn."""
    moved = [each for each in factors if each.zero_points]

    def derive(drawn: Tensors) -> Tensors:
        found = {}
        for name, spec, _, zero_points in moved:
            values = drawn[name] + operands[zero_points].spread(drawn[zero_points])
            found[name] = values.clip(lowest(spec.dtype), largest_finite(spec.dtype))
        return found

    return derive if moved else None
