"""The outputs of batch normalization, each with the error that f32 arithmetic may leave in it."""

import numpy as np

from benchpy.numerics import drift
from benchpy.numerics.expectation import Tensors
from benchpy.numerics.statistics import (
    ELEMENT_ERROR,
    Bounded,
    errors_in_any_order,
    errors_of_exact_sums,
)
from benchpy.reference import bnorm as reference
from benchpy.reference.bnorm import channel_sums, per_channel
from benchpy.tensors.dtypes import Array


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
            errors = errors_of_exact_sums if exact else errors_in_any_order
            self._mean_error, self._variance_error = errors(_lines(src), self.mean, self.variance)
        self._normalized = reference.normalize(src, self.mean, self.variance, eps)
        self._deviation = np.sqrt(self.variance.astype(np.float64) + eps)
        # Kernels may fold the mean into the shift, so its rounding error scales with the mean.
        self._offset = np.abs(self.mean) / self._deviation

    def before_relu(self) -> Bounded:
        values = reference.forward(self._normalized, self._scale, self._shift)
        gain = np.abs(self._scale)
        relative = ELEMENT_ERROR + self._variance_error / (2 * self._deviation**2)
        absolute = gain * (self._mean_error / self._deviation + ELEMENT_ERROR * self._offset)
        absolute += ELEMENT_ERROR * np.abs(self._shift)
        bound = reference.forward(np.abs(self._normalized), gain * relative, absolute)
        if "src_add" in self._tensors:
            values += self._tensors["src_add"]
            bound += ELEMENT_ERROR * np.abs(self._tensors["src_add"])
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
        scale_error = drift.of_any_sum(diff_scale, channel_sums(size * magnitude), terms, 8)
        shift_error = drift.of_any_sum(diff_shift, channel_sums(size), terms, 0)
        if ambiguous.any():
            scale_error += channel_sums(ambiguous * magnitude)
            shift_error += channel_sums(ambiguous)
        bound = ELEMENT_ERROR * size + ambiguous
        if not constant:
            # The errors of both sums enter each element, where the sums are also rounded again.
            slope = (scale_error + 2 * ELEMENT_ERROR * np.abs(diff_scale)) / count
            level = (shift_error + ELEMENT_ERROR * np.abs(diff_shift)) / count
            bound += reference.forward(magnitude, slope, level)
        bound *= per_channel(np.abs(self._scale) / self._deviation, bound)
        return {
            "diff_src": (diff_src, bound),
            "diff_src_add": (gradient.astype(np.float64), ambiguous),
            "diff_scale": (diff_scale, scale_error),
            "diff_shift": (diff_shift, shift_error),
        }


def _lines(tensor: Array) -> Array:
    """Return a row for each channel."""
    return tensor.swapaxes(0, 1).reshape(tensor.shape[1], reference.values_per_channel(tensor))
