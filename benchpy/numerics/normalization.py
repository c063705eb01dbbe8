"""The outputs of layer and group normalization, each with the error that f32 may leave in it.

Tensors have four axes: sample, group, channel of the group, pixel. Statistics run over the last
two, and scale and shift vary along the middle two. The bounds are those of bnorm, except that the
scale varies within one set of statistics.
"""

from math import prod

import numpy as np

from benchpy.numerics import drift
from benchpy.numerics.bounds import UNIT_ROUNDOFF
from benchpy.numerics.expectation import Tensors
from benchpy.numerics.statistics import (
    ELEMENT_ERROR,
    Bounded,
    errors_in_any_order,
    errors_of_exact_sums,
)
from benchpy.reference import norm as reference
from benchpy.tensors.dtypes import Array

WITHIN, ACROSS = (2, 3), (0, 3)
# The roundings in a term diff_dst * scale * normalized, before it enters a sum.
_TERM_ROUNDINGS = 9


class Samples:
    """The inputs of some samples. The statistics are computed unless they are inputs."""

    def __init__(self, tensors: Tensors, eps: float, centred: bool, exact: bool = False) -> None:
        self._tensors, self._eps, self._centred, src = tensors, eps, centred, tensors["src"]
        self._count, zeros = prod(src.shape[2:]), np.zeros((*src.shape[:2], 1, 1))
        self._scale, self._shift = tensors.get("scale", np.ones(())), tensors.get("shift", zeros)
        self._mean_error = self._variance_error = zeros
        if "variance" in tensors:
            self.mean, self.variance = tensors.get("mean", zeros), tensors["variance"]
        else:
            self.mean, self.variance = reference.statistics(src, WITHIN, centred)
            errors = errors_of_exact_sums if exact else errors_in_any_order
            found = errors(src.reshape(-1, self._count), self.mean.ravel(), self.variance.ravel())
            mean_error, self._variance_error = (each.reshape(zeros.shape) for each in found)
            self._mean_error = mean_error if centred else zeros
        self._normalized = reference.normalize(src, self.mean, self.variance, eps)
        self._deviation = np.sqrt(self.variance.astype(np.float64) + eps)
        # Kernels may fold the mean into the shift, so its rounding error scales with the mean.
        self._offset = np.abs(self.mean) / self._deviation

    def forward(self) -> dict[str, Bounded]:
        relative = ELEMENT_ERROR + self._variance_error / (2 * self._deviation**2)
        absolute = self._mean_error / self._deviation + ELEMENT_ERROR * self._offset
        error = reference.forward(np.abs(self._normalized), relative, absolute)
        bound = reference.forward(error, np.abs(self._scale), ELEMENT_ERROR * np.abs(self._shift))
        # A variance is only ever used with eps added, so a kernel may keep it in that form.
        variance_error = self._variance_error + ELEMENT_ERROR * self._deviation**2
        return {
            "dst": (reference.forward(self._normalized, self._scale, self._shift), bound),
            "mean": (self.mean, self._mean_error),
            "variance": (self.variance, variance_error),
        }

    def source_gradient(self, constant: bool) -> Bounded:
        """With `constant`, the statistics do not count as functions of src."""
        gradient = self._tensors["diff_dst"] * self._scale.astype(np.float64)
        axes, size = () if constant else WITHIN, np.abs(gradient)
        values = reference.backward(
            self._normalized, gradient, self.variance, self._eps, axes, self._centred
        )
        bound = (ELEMENT_ERROR + UNIT_ROUNDOFF) * size
        if not constant:
            # The errors of both sums enter each element, where the sums are also rounded again.
            terms, magnitude = _sums(gradient != 0, WITHIN), self._magnitude()
            slope = _sums(gradient * self._normalized, WITHIN)
            error = drift.of_any_sum(slope, _sums(size * magnitude, WITHIN), terms, _TERM_ROUNDINGS)
            bound += magnitude * ((error + 2 * ELEMENT_ERROR * np.abs(slope)) / self._count)
            if self._centred:
                level = _sums(gradient, WITHIN)
                error = drift.of_any_sum(level, _sums(size, WITHIN), terms, 1)
                bound += (error + ELEMENT_ERROR * np.abs(level)) / self._count
        return values, bound / self._deviation

    def parameter_sums(self) -> Array:
        """These samples' shares of the sums that `parameter_gradients` takes."""
        gradient = self._tensors["diff_dst"]
        size = np.abs(gradient)
        terms = (gradient * self._normalized, size * self._magnitude(), gradient, size, size != 0)
        return np.stack([_sums(each, ACROSS).ravel() for each in terms])

    def _magnitude(self) -> Array:
        return np.asarray(np.abs(self._normalized) + self._offset)


def parameter_gradients(sums: Array) -> dict[str, Bounded]:
    scale, scale_size, shift, shift_size, terms = sums
    return {
        "diff_scale": (scale, drift.of_any_sum(scale, scale_size, terms, _TERM_ROUNDINGS)),
        "diff_shift": (shift, drift.of_any_sum(shift, shift_size, terms, 0)),
    }


def _sums(values: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(values.sum(axes, np.float64, keepdims=True))
