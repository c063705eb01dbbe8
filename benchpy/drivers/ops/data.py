"""The data that an op is checked on. Nothing is known of its math, so it gets several scales."""

from collections.abc import Callable, Mapping
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from benchpy.drivers.ops.declaration import Input
from benchpy.numerics.data_sets import DataSet, DataSets, Maker, special_for_sums
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import fills, uneven
from benchpy.tensors.dtypes import Array, numpy_type
from benchpy.tensors.named_fills import Change

# A mean of squares is then about 1e-6, the size of a usual eps.
_SMALL = 2.0**-10
# exp of the larger values overflows.
_LARGE = 128
# For a kernel that may keep its intermediate tensors in f16. A product of four such values fits.
_LARGE_IN_F16 = 4
# With this mean, E[x^2] - E[x]^2 keeps about 3 bits of a variance. In bf16 the mean is _LARGE,
# beside which that type still holds the spread.
_OFFSET = 1024
# The range of integers for which the op declares none.
_USUAL_INTEGERS = 16
_FEWEST_PLACES = 3
_OFFSET_HINT = "These inputs have a mean far above their spread. Look for terms that cancel."
_NEGATIVE_HINT = "The first input is far below zero. Look for a maximum that starts from zero."
_TIES_HINT = "These inputs have few distinct values, so many are ties."
_UNUSED_HINT = "The parts of these inputs that the reference ignores hold large values or NaN."


def usual_data(
    inputs: Mapping[str, Input], sizes: Mapping[str, int], made: Mapping[str, Maker]
) -> DataSet:
    ranged = {name: _in_range(each, sizes) for name, each in inputs.items() if each.has_range}
    usual = DataSet(fills.dense, ranged, made=made, name="values from 0.5 to 2")
    if (main := main_input(inputs)) in ranged:  # The named fills would take it out of its range.
        return usual._replace(derive=partial(_clipped, main, ranged[main]))
    return usual


class Traits(NamedTuple):
    """What the data has to suit."""

    dtype: str
    # The most terms in any of the reference's sums of products.
    longest_product: int
    is_backward: bool
    works_in_f16: bool


def data_sets_for(
    usual: DataSet,
    main: str,
    traits: Traits,
    with_unused: Callable[[float, Tensors], Tensors] | None,
) -> DataSets:
    """`with_unused` puts values of a size into those parts of the inputs that the op ignores."""
    ranged, special = usual.own_fills, special_for_sums(usual, main)

    def of(
        name: str, fill: fills.Fill, hint: str = "", own_fills: Mapping[str, Any] = {}
    ) -> DataSet:
        found = usual._replace(fill=fill, own_fills={**own_fills, **ranged}, derive=None)
        return found._replace(name=name, hint=hint, may_be_ill_posed=True)

    # With this factor on both operands, the longest sums of products are about 1.
    unit = max(1, traits.longest_product) ** -0.25
    large, offset = _LARGE, _LARGE if traits.dtype == "bf16" else _OFFSET
    unevenness: list[Change] = [uneven.patches, uneven.outliers]
    if traits.works_in_f16:
        large = offset = _LARGE_IN_F16
        unevenness.remove(uneven.outliers)
    far_below = {main: partial(_around, -offset)}
    default = [
        usual,
        of("values from 1/16 to 4", partial(_around_one, factor=unit)),
        of("small values", fills.scaled(_SMALL), "These inputs are small, so that an eps matters."),
        of("large values", fills.scaled(large), "These inputs are large: exp may overflow."),
        of("large values at the ends of each axis", partial(_with_high_ends, factor=unit)),
        of("a large mean", partial(_around, offset), _OFFSET_HINT),
        of("negative values", fills.scaled(1, signed=False), _NEGATIVE_HINT, far_below),
    ]
    if traits.is_backward:  # At a tie or a kink, a gradient is a matter of convention.
        unevenness.remove(uneven.patches)
    else:
        default.append(of("ties", _few_values, _TIES_HINT))
    if with_unused:
        ignored = of("large values in ignored places", fills.dense, _UNUSED_HINT)
        default.append(ignored._replace(derive=partial(with_unused, large)))
        special.append(default[-1]._replace(derive=partial(with_unused, np.nan)))
    domains = {name: partial(_drawn_again, fill) for name, fill in ranged.items()}
    uneven_sets = [of("outliers and zeros", fills.dense)] if unevenness else []
    return DataSets(default, main, special, (), domains, uneven=uneven_sets, unevenness=unevenness)


def main_input(inputs: Mapping[str, Input]) -> str:
    return min(inputs, key=lambda name: (bool(inputs[name].make), inputs[name].has_range))


def _around(centre: float, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(fills.dense(rng, shape) + np.float32(centre))


def _few_values(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.asarray(rng.integers(-4, 5, shape, np.int8) * np.float32(0.5))


def _around_one(rng: np.random.Generator, shape: tuple[int, ...], factor: float) -> Array:
    """Magnitudes from 1/16 to 4, where activations bend."""
    return np.asarray(fills.spread(rng, shape, -4, 2) * np.float32(factor))


def _with_high_ends(rng: np.random.Generator, shape: tuple[int, ...], factor: float) -> Array:
    """Both ends of each line along each axis stand out, so that even a long sum needs them."""
    values = fills.scaled(factor)(rng, shape)
    for axis in (axis for axis, size in enumerate(shape) if size > 2):
        ends = np.moveaxis(values, axis, 0)[:: shape[axis] - 1]
        ends[...] = np.abs(fills.scaled(factor)(rng, ends.shape)) + np.float32(4 * factor)
    return values


def _in_range(declared: Input, sizes: Mapping[str, int]) -> fills.Fill:
    low, high = declared.range(sizes)

    def floats(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        if low is not None and high is not None:
            # A narrow type must not round a value to either end.
            share = rng.uniform(1 / 128, 127 / 128, shape)
            return np.asarray(low + (high - low) * share, np.float32)
        distance = np.abs(fills.spread(rng, shape, -4, 2))
        return np.asarray(low + distance if low is not None else high - distance, np.float32)

    def integers(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        limits = np.iinfo(numpy_type(declared.dtype or "s32"))
        first = 0 if high is None or high > 0 else ceil(high) - _USUAL_INTEGERS
        first = first if low is None else ceil(low)
        stop = ceil(high) if high is not None else first + _USUAL_INTEGERS
        first, last = max(first, limits.min), min(stop - 1, limits.max)
        values = np.asarray(rng.integers(first, last, shape, endpoint=True))
        # Both ends of the range are where an index goes wrong. They must not be its only values.
        places = rng.integers(max(values.size, _FEWEST_PLACES), size=2)
        values.flat[places[places < values.size]] = np.array([first, last])[places < values.size]
        return values

    return integers if declared.is_integer else floats


def _clipped(name: str, fill: fills.Fill, drawn: Tensors) -> Tensors:
    sample = fill(np.random.default_rng(0), (1024,))
    return {name: np.nan_to_num(drawn[name]).clip(sample.min(), sample.max())}


def _drawn_again(fill: fills.Fill, rng: np.random.Generator, values: Array) -> Array:
    return np.asarray(fill(rng, values.shape)).astype(values.dtype)
