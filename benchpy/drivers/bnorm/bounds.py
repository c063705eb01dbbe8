"""The outputs of batch normalization, each with the error that f32 arithmetic may leave in it."""

import numpy as np

from benchpy.numerics import drift
from benchpy.numerics.bounds import UNIT_ROUNDOFF, sum_bound
from benchpy.numerics.expectation import Tensors
from benchpy.reference import bnorm as reference
from benchpy.reference.bnorm import channel_sums, per_channel
from benchpy.tensors.dtypes import Array

Bounded = tuple[Array, Array]

# The roundings in one element: the sum with eps, a square root, a division, a subtraction, two
# products, an addition, and a spare one for a reciprocal.
_ELEMENT_ERROR = 8 * UNIT_ROUNDOFF
# The roundings of a mean besides those of its sum: a reciprocal, a product, and two for merging.
_MEAN_ERROR = 4 * UNIT_ROUNDOFF
# Welford's update and Chan's merging take each deviation d from a running mean m, which is rounded
# a few times. That moves d^2 by 2 |d| times as many roundings of m. A variance computed as E[x^2] -
# E[x]^2 errs by roundings of m^2 instead, which is far more if the mean is far from zero.
_RUNNING_MEAN_ERROR = 10 * UNIT_ROUNDOFF


class Channels:
    """The inputs of a range of channels. The statistics are computed unless they are inputs."""

    def __init__(self, tensors: Tensors, eps: float, exact: bool = False) -> None:
        self._tensors, self._eps, src = tensors, eps, tensors["src"]
        self._count = max(1, reference.values_per_channel(src))
        zeros = np.zeros(src.shape[1])
        self._scale, self._shift = tensors.get("scale", zeros + 1), tensors.get("shift", zeros)
        self._mean_error = self._variance_error = zeros
        if "mean" in tensors:
            self.mean, self.variance = tensors["mean"], tensors["variance"]
        else:
            self.mean, self.variance = reference.statistics(src)
            errors = _errors_of_exact_sums if exact else _errors_in_any_order
            self._mean_error, self._variance_error = errors(_lines(src), self.mean, self.variance)
        self._normalized = reference.normalize(src, self.mean, self.variance, eps)
        self._deviation = np.sqrt(self.variance.astype(np.float64) + eps)
        # Kernels may fold the mean into the shift, so its rounding error scales with the mean.
        self._offset = np.abs(self.mean) / self._deviation

    def before_relu(self) -> Bounded:
        values = reference.forward(self._normalized, self._scale, self._shift)
        gain = np.abs(self._scale)
        relative = _ELEMENT_ERROR + self._variance_error / (2 * self._deviation**2)
        absolute = gain * (self._mean_error / self._deviation + _ELEMENT_ERROR * self._offset)
        absolute += _ELEMENT_ERROR * np.abs(self._shift)
        bound = reference.forward(np.abs(self._normalized), gain * relative, absolute)
        if "src_add" in self._tensors:
            values += self._tensors["src_add"]
            bound += _ELEMENT_ERROR * np.abs(self._tensors["src_add"])
        return values, bound

    def forward(self, relu: bool) -> dict[str, Bounded]:
        values, bound = self.before_relu()
        return {
            "dst": (np.maximum(values, 0) if relu else values, bound),
            "mean": (self.mean, self._mean_error),
            "variance": (self.variance, self._variance_error),
        }

    def backward(self, relu: bool, constant: bool) -> dict[str, Bounded]:
        gradient, count = self._tensors["diff_dst"], self._count
        # The gradients that rounding may or may not let through the relu. The fills zero these, but
        # a net may have some.
        ambiguous = np.zeros((1,) * gradient.ndim)
        if relu:
            values, error = self.before_relu()
            ambiguous = np.where(np.abs(values) < error, np.abs(gradient), 0)
            gradient = np.where(values > 0, gradient, 0)
        diff_src, diff_scale, diff_shift = reference.backward(
            self._normalized, gradient, self.variance, self._eps, self._scale, constant
        )
        size = np.abs(gradient, dtype=np.float64)
        magnitude = np.abs(self._normalized) + per_channel(self._offset, gradient)
        terms = channel_sums(gradient != 0)
        scale_error = _gradient_sum_error(diff_scale, channel_sums(size * magnitude), terms, 8)
        shift_error = _gradient_sum_error(diff_shift, channel_sums(size), terms, 0)
        if ambiguous.any():
            scale_error += channel_sums(ambiguous * magnitude)
            shift_error += channel_sums(ambiguous)
        bound = _ELEMENT_ERROR * size + ambiguous
        if not constant:
            # The errors of both sums enter each element, where the sums are also rounded again.
            slope = (scale_error + 2 * _ELEMENT_ERROR * np.abs(diff_scale)) / count
            level = (shift_error + _ELEMENT_ERROR * np.abs(diff_shift)) / count
            bound += reference.forward(magnitude, slope, level)
        bound *= per_channel(np.abs(self._scale) / self._deviation, bound)
        return {
            "diff_src": (diff_src, bound),
            "diff_src_add": (gradient.astype(np.float64), ambiguous),
            "diff_scale": (diff_scale, scale_error),
            "diff_shift": (diff_shift, shift_error),
        }


def _errors_in_any_order(lines: Array, mean: Array, variance: Array) -> Bounded:
    """Bound the errors of the mean and the variance of each line."""
    count, deviations = max(1, lines.shape[1]), np.abs(lines - mean[:, None])
    size = np.abs(lines).sum(1, np.float64) / count
    mean_error = UNIT_ROUNDOFF * (16 * size + drift.roundings(lines) * np.abs(mean))
    variance_error = _RUNNING_MEAN_ERROR * np.abs(mean) * deviations.sum(1) / count
    squares = np.square(deviations, out=deviations)
    variance_error += UNIT_ROUNDOFF * (16 + drift.roundings(squares)) * variance
    # Deviations from a mean that is off by d have a variance larger by d^2.
    return mean_error, variance_error + mean_error**2


def _errors_of_exact_sums(lines: Array, mean: Array, variance: Array) -> Bounded:
    """Bound the errors on data whose n values other than zero have about one size.

    Plain sums of it are exact. Running means are not, so each statistic may err by half of what one
    term or a divisor off by one would change, which is 1 / n, and always by its last roundings.
    """
    terms = np.count_nonzero(lines, axis=1)
    # A mere pair is there to show the divisor.
    half_a_term = 0.5 / np.where(terms > 2, terms, lines.shape[1])
    size, spread = np.abs(lines).mean(1, np.float64), np.abs(lines - mean[:, None]).mean(1)
    variance_error = np.maximum(half_a_term, _ELEMENT_ERROR) * variance
    variance_error = np.maximum(variance_error, _RUNNING_MEAN_ERROR * np.abs(mean) * spread)
    return np.maximum(half_a_term, _MEAN_ERROR) * size, variance_error + (_MEAN_ERROR * mean) ** 2


def _gradient_sum_error(sums: Array, magnitudes: Array, terms: Array, roundings: int) -> Array:
    """Bound sums of so many `terms` other than zero, each of which has `roundings` of its own."""
    likely = sum_bound(sums, magnitudes, terms) + drift.of_signed_terms(sums, magnitudes, terms)
    worst = UNIT_ROUNDOFF * (np.maximum(terms - 1, 0) + roundings) * magnitudes
    return np.asarray(np.minimum(likely, worst))


def _lines(tensor: Array) -> Array:
    """Return a row for each channel."""
    return tensor.swapaxes(0, 1).reshape(tensor.shape[1], reference.values_per_channel(tensor))
