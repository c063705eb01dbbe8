"""From the noisy runs of one output to what a kernel may have in it.

There are two tests. Each element must lie within its bound. And where roundings to 16 bits make the
bounds wide, the errors of all elements together must be no larger than the runs' are.
"""

from math import sqrt

import numpy as np

from benchpy.numerics.bounds import flushable
from benchpy.numerics.derived import formats
from benchpy.numerics.derived.estimate import Estimate
from benchpy.numerics.derived.noise import DEVIATIONS, RUNS, blocks_of, deviations
from benchpy.numerics.derived.reference import as_real
from benchpy.numerics.expectation import Expectation
from benchpy.numerics.precision import Precision
from benchpy.tensors.dtypes import Array, largest_finite

# If some runs have under this share of the largest deviation, a few steps make all of an element's
# error. A step has only two sides, so the bound is then no more than twice that deviation.
_UNMOVED = 1e-4
# A kernel's root mean square error may be this many times the runs'. That allows for twice the
# reference's roundings all the way through, and for so many further ones of the result.
_RMS_LIMIT, _FURTHER_ROUNDINGS = 1.5, 6
# The root mean square of n independent errors has a deviation of 0.7 / sqrt(n) of itself. Errors
# that are shared by many elements have longer tails than their n says, so this is eight of those.
_CHANCE = 6
_SAMPLED_ELEMENTS = 1 << 16


class Spread:
    """The exact values of an output, and what the runs so far have shown of its errors."""

    def __init__(self, name: str, found: Estimate, stored_as: str) -> None:
        """The kernel's output has the type `stored_as`."""
        self.name, self._stored_as = name, stored_as
        self.values = as_real(found.values).astype(np.float64, order="C")
        self.is_float, self.ambiguity = found.is_float, found.contents.ambiguity
        self._count, self._coarse, self._freedom = 0, "", 1.0
        self._own: Array | float = 0.0
        # Of the runs' deviations: the sum of squares, the largest, and the count of unmoved ones.
        self._totals: Array | None = None

    def add(self, found: Estimate, others: list[Array] | None = None) -> None:
        """Add a batch of runs. `others` are exact results by other ways at the forks."""
        runs, self._count = self._runs_of(found), self._count + RUNS
        if runs is None and not others:
            return
        values = self.values.reshape(-1)
        if self._totals is None:
            self._totals = np.zeros((3, *self.values.shape))
        squares, largest, unmoved = self._totals.reshape(3, -1)
        runs = np.broadcast_to(values, (RUNS, values.size)) if runs is None else runs
        for block in blocks_of(values.size):
            errors = deviations(runs[:, block], values[block])
            for run, each in enumerate(others or ()):
                errors[run] += deviations(each.reshape(-1)[block], values[block])
            squares[block] += np.einsum("ri,ri->i", errors, errors)
            np.maximum(largest[block], np.abs(errors, out=errors).max(0), out=largest[block])
            unmoved[block] += (errors < _UNMOVED * largest[block]).sum(0, np.uint8)
        if self._coarse:
            self._freedom = _degrees_of_freedom(runs, values)

    def expectation(self) -> Expectation:
        """What a kernel may have before it stores the output."""
        sampled: Array | float = 0.0
        if self._totals is not None:
            squares, largest, unmoved = self._totals
            sampled = DEVIATIONS**2 / self._count * squares
            is_stepped = 2 * RUNS * unmoved >= self._count
            np.minimum(sampled, 4 * np.square(largest), out=sampled, where=is_stepped)
        values, bound = self.values, np.sqrt(sampled + DEVIATIONS**2 * self._own)
        if self.is_float:
            bound = flushable(values, bound)
        piece = Expectation(self.name, values, np.broadcast_to(bound, values.shape))
        if not values.size or max(values.max(), -values.min()) + np.max(bound) < largest_finite(
            "f32"
        ):
            return piece
        # Whether a sum of infinities is one too, or NaN, depends on the order of its terms.
        is_extreme = ~(np.abs(values) + bound < largest_finite("f32")) & self.is_float
        return piece._replace(may_be_non_finite=is_extreme).open_at(~np.isfinite(piece.bound))

    def as_a_whole(self, piece: Expectation, got: Array, precision: Precision) -> Expectation:
        """The second test. If it fails, the bounds shrink to what it allows on average."""
        if not self._coarse or self._totals is None:
            return piece
        variance = self._totals[0] / self._count + self._own
        further = formats.format_of(self._coarse).rounding_variance(self.values) * self.is_float
        allowed = _RMS_LIMIT**2 * variance + _FURTHER_ROUNDINGS * further + 3 * self._store()
        allowed = np.sqrt(allowed) * (1 + _CHANCE / sqrt(self._freedom))
        tolerance = precision.atol + precision.rtol * np.abs(self.values)
        ratios = np.maximum(np.abs(got.astype(np.float64) - self.values) - tolerance, 0) / allowed
        counts = (variance > 0) & np.isfinite(ratios + variance + piece.bound)
        counts &= np.logical_not(piece.may_be_non_finite)  # A NaN or an infinity has reached those.
        # One wild element is for the first test to find.
        ratios = np.minimum(ratios[counts], DEVIATIONS / _RMS_LIMIT)
        if (rms := sqrt(np.square(ratios).sum() / max(1, ratios.size))) <= 1:
            # Twice the allowed error in a quarter of the elements would have failed.
            return piece._replace(overall_bound=np.where(counts, 2 * allowed + tolerance, np.inf))
        return piece._replace(
            values=np.where(counts, self.values, piece.values),
            bound=np.where(counts, allowed + tolerance, piece.bound),
            note=f"as a whole, its error is {rms:.2g} times the most that rounding explains",
        )

    def _store(self) -> Array | float:
        """The variance of the rounding into the output's type."""
        if formats.is_float(self._stored_as):
            return formats.format_of(self._stored_as).rounding_variance(self.values)
        return self.is_float / 12

    def _runs_of(self, found: Estimate) -> Array | None:
        """Flat, and without the last operation's error where its variance is known."""
        contents = found.contents
        if contents.is_cast and contents.rounded_to == self._stored_as:
            contents.rounding = None  # The store is that rounding.
        is_real = found.values.dtype == contents.values.dtype == np.float64
        if contents.coarse or contents.rounding is not None or not is_real:
            runs = None if found.is_exact else found.runs
        else:
            runs = None if contents.runs is None else found.part_of(contents.runs)
            if contents.variance is not None:
                self._own = as_real(found.part_of(contents.variance))
        self._coarse = contents.coarse
        return None if runs is None else as_real(runs).reshape(RUNS, self.values.size)


def _degrees_of_freedom(runs: Array, values: Array) -> float:
    """How many independent errors an output has: with n of them, two runs' errors have a squared
    correlation of 1 / n on average."""
    step = -(-values.size // _SAMPLED_ELEMENTS) | 1
    errors = deviations(runs[:, ::step], values[::step])
    errors /= np.sqrt(np.square(errors).mean(0))
    errors = errors[:, np.isfinite(errors).all(0)]
    if not (count := errors.shape[1]):
        return 1.0
    correlations = (errors @ errors.T / count)[np.triu_indices(RUNS, 1)]
    return float(1 / np.clip(np.square(correlations).mean(), 1 / count, 1))
