"""The error of a sum whose terms have one sign, in the worst order of f32 additions.

Each addition errs by at most u times the total, so K terms err by at most K roundings. If the
errors are independent they stay below 4 sqrt(K) roundings, as `bounds.sum_bound` derives. But a
term is rounded to the spacing of the partial sum, and two kinds of terms are rounded the same way
again and again:

- Terms that are equal, as in a narrow type. Each group of n equal terms errs by up to n roundings,
  and the groups add like a random walk.
- Terms that lie within one spacing of each other, as far from zero, or that are all too small to
  change the partial sum. The largest such group errs by up to its size. In a smooth distribution
  the other groups round up as often as down.

tests/test_long_sums.py measures sequential sums against these bounds.
"""

from math import sqrt

import numpy as np

from benchpy.numerics.bounds import UNIT_ROUNDOFF, sum_bound
from benchpy.tensors.dtypes import Array

# The groups of a longer sum are estimated from about this many of its terms.
_SAMPLES = 2048
# Up to this many terms, the worst case is about as tight as the estimate.
_FEW_TERMS = 64


def roundings(terms: Array, count: int = 0) -> Array:
    """Bound the error of each sum along the last axis, in roundings of the sum of the magnitudes.

    With `count`, the sums are instead of that many terms like those along the last axis.
    """
    length = terms.shape[-1]
    count = count or length
    if count <= _FEW_TERMS or not length:
        return np.full(terms.shape[:-1], max(0, count - 1.0))
    sizes = np.abs(terms)
    rounding = UNIT_ROUNDOFF * count * sizes.mean(-1, np.float64, keepdims=True)
    rounding = np.where(rounding > 0, rounding, 1)
    # An addition also errs by no more than its term, so zeros and tiny terms hardly count.
    worst = np.nansum(np.minimum(sizes, rounding), -1) / rounding[..., 0] * count / length
    if length > _SAMPLES:
        sizes = sizes[..., np.random.default_rng(0).choice(length, _SAMPLES, replace=False)]
    # NaN equals nothing, which leaves the zeros out of every group.
    sample = np.sort(np.where(sizes > 0, sizes, np.nan), -1)
    equal = np.sqrt(2 * _equals_before(sample).sum(-1))
    close = _equals_before(np.floor(sample / (2 * rounding))).max(-1)
    estimate = 4 * sqrt(count) + 2 * (equal + close) * count / sample.shape[-1]
    return np.asarray(np.minimum(worst, estimate))


def of_signed_terms(sums: Array, magnitudes: Array, count: Array | int) -> Array:
    """The error to add to `bounds.sum_bound` where the terms may turn out to have one sign.

    That is the worst case of K roundings, times the square of |sum| / S. With random signs the
    square is about 1 / K, so this adds about one rounding.
    """
    sizes = np.abs(sums)
    agreement = np.divide(sizes, magnitudes, out=np.zeros(sizes.shape), where=magnitudes > 0)
    return np.asarray(UNIT_ROUNDOFF * np.maximum(count - 16, 0) * agreement**2 * sizes)


def of_any_sum(sums: Array, magnitudes: Array, terms: Array, roundings: int) -> Array:
    """Bound sums of so many `terms` other than zero, each of which has `roundings` of its own."""
    likely = sum_bound(sums, magnitudes, terms) + of_signed_terms(sums, magnitudes, terms)
    worst = UNIT_ROUNDOFF * (np.maximum(terms - 1, 0) + roundings) * magnitudes
    return np.asarray(np.minimum(likely, worst))


def _equals_before(ordered: Array) -> Array:
    """For each value along a sorted last axis, count the equal values before it."""
    places = np.arange(1, ordered.shape[-1], dtype=np.int32)
    starts = np.where(ordered[..., 1:] == ordered[..., :-1], 0, places)
    return np.asarray(places - np.maximum.accumulate(starts, -1))
