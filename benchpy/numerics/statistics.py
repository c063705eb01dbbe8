"""The errors of a mean and a variance in f32, for every normalization.

A line is the values that share one mean.
"""

import numpy as np

from benchpy.numerics import drift
from benchpy.numerics.bounds import UNIT_ROUNDOFF
from benchpy.tensors.dtypes import Array

Bounded = tuple[Array, Array]

# The roundings in one element: the sum with eps, a square root, a division, a subtraction, two
# products, an addition, and a spare one for a reciprocal.
ELEMENT_ERROR = 8 * UNIT_ROUNDOFF
# The roundings of a mean besides those of its sum: a reciprocal, a product, and two for merging.
_MEAN_ERROR = 4 * UNIT_ROUNDOFF
# Welford's update and Chan's merging take each deviation d from a running mean m, which is rounded
# a few times. That moves d^2 by 2 |d| times as many roundings of m. A variance computed as E[x^2] -
# E[x]^2 errs by roundings of m^2 instead, which is far more if the mean is far from zero.
_RUNNING_MEAN_ERROR = 10 * UNIT_ROUNDOFF


def errors_in_any_order(lines: Array, mean: Array, variance: Array) -> Bounded:
    """Bound the errors of the mean and the variance of each line."""
    count, deviations = max(1, lines.shape[1]), np.abs(lines - mean[:, None])
    size = np.abs(lines).sum(1, np.float64) / count
    mean_error = UNIT_ROUNDOFF * (16 * size + drift.roundings(lines) * np.abs(mean))
    variance_error = _RUNNING_MEAN_ERROR * np.abs(mean) * deviations.sum(1) / count
    squares = np.square(deviations, out=deviations)
    variance_error += UNIT_ROUNDOFF * (16 + drift.roundings(squares)) * variance
    # Deviations from a mean that is off by d have a variance larger by d^2.
    return mean_error, variance_error + mean_error**2


def errors_of_exact_sums(lines: Array, mean: Array, variance: Array) -> Bounded:
    """Bound the errors on data whose n values other than zero have about one size.

    Plain sums of it are exact. Running means are not, so each statistic may err by half of what one
    term or a divisor off by one would change, which is 1 / n, and always by its last roundings.
    """
    terms = np.count_nonzero(lines, axis=1)
    # A mere pair is there to show the divisor.
    half_a_term = 0.5 / np.where(terms > 2, terms, lines.shape[1])
    size, spread = np.abs(lines).mean(1, np.float64), np.abs(lines - mean[:, None]).mean(1)
    variance_error = np.maximum(half_a_term, ELEMENT_ERROR) * variance
    variance_error = np.maximum(variance_error, _RUNNING_MEAN_ERROR * np.abs(mean) * spread)
    return np.maximum(half_a_term, _MEAN_ERROR) * size, variance_error + (_MEAN_ERROR * mean) ** 2
