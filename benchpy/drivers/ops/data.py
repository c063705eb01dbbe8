"""The data that an op is checked on. Nothing is known of its math, so it gets several scales."""

from collections.abc import Mapping
from functools import partial
from math import ceil

import numpy as np

from benchpy.drivers.ops.declaration import Input
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import fills
from benchpy.tensors.dtypes import Array, numpy_type

# A mean of squares is then about 1e-6, the size of a usual eps.
_SMALL = 2.0**-10
# exp of the larger values overflows.
_LARGE = 128
# For a kernel that may keep its intermediate tensors in f16. A product of four such values fits.
_LARGE_IN_F16 = 4
# The range of integers for which the op declares none.
_USUAL_INTEGERS = 16


def data_sets_for(
    inputs: Mapping[str, Input],
    sizes: Mapping[str, int],
    longest_product: int,
    works_in_f16: bool = False,
) -> DataSets:
    """`longest_product` is the most terms in any of the reference's sums of products."""
    ranged = {name: _in_range(each, sizes) for name, each in inputs.items() if each.has_range}
    # With this factor on both operands, the longest sums of products are about 1.
    unit = max(1, longest_product) ** -0.25
    default = [
        DataSet(fills.dense, ranged),
        DataSet(partial(_around_one, factor=unit), ranged),
        DataSet(
            fills.scaled(_SMALL), ranged, hint="These inputs are small, so that an eps matters."
        ),
        DataSet(
            fills.scaled(_LARGE_IN_F16 if works_in_f16 else _LARGE),
            ranged,
            hint="These inputs are large: exp may overflow.",
        ),
        DataSet(partial(_with_high_ends, factor=unit), ranged),
    ]
    main = next((name for name in inputs if name not in ranged), next(iter(inputs)))
    if main in ranged:  # The named fills would take it out of its range.
        default[0] = default[0]._replace(derive=partial(_clipped, main, ranged[main]))
    domains = {name: partial(_drawn_again, fill) for name, fill in ranged.items()}
    return DataSets(default, main, domains=domains)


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
        # Both ends of the range are where an index goes wrong.
        values.flat[rng.integers(values.size, size=2)] = first, last
        return values

    return integers if declared.is_integer else floats


def _clipped(name: str, fill: fills.Fill, drawn: Tensors) -> Tensors:
    sample = fill(np.random.default_rng(0), (1024,))
    return {name: np.nan_to_num(drawn[name]).clip(sample.min(), sample.max())}


def _drawn_again(fill: fills.Fill, rng: np.random.Generator, values: Array) -> Array:
    return np.asarray(fill(rng, values.shape)).astype(values.dtype)
