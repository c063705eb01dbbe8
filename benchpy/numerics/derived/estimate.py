"""A tensor of a traced reference: its exact values, and its noisy runs."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from benchpy.errors import InputError
from benchpy.numerics.derived import formats
from benchpy.numerics.derived.noise import RUNS, Noise
from benchpy.tensors.dtypes import Array


class Untraceable(InputError):
    """The reference does something whose error benchpy cannot follow."""


class Origin(NamedTuple):
    """What made a tensor, for the few rules that allow for a form of several operations."""

    kind: str = ""
    # Of a sum.
    terms: int = 0
    # What was taken off each line, as a softmax takes off its maximum.
    shift: Array | None = None


class Contents:
    """What a tensor shares with its views. Its arrays are C-contiguous.

    The error of the operation that made it is drawn only when something reads the runs. So a
    reference of one operation needs no runs at all, and has the exact variance of its rule.
    """

    def __init__(self, noise: Noise, values: Array, runs: Array | None) -> None:
        self.noise, self.values, self.runs = noise, values, runs
        # The variances that have not been drawn yet: of f32 arithmetic, and of a narrow rounding.
        self.variance: Array | None = None
        self.rounding: Array | None = None
        # The narrow type that it was last rounded to, and whether a cast did that.
        self.rounded_to, self.is_cast = "", False
        # The narrow type of the data that it depends on.
        self.narrow = ""
        # The coarsest narrow type whose roundings are among the errors in its runs.
        self.coarse = ""
        self.origin = Origin()
        # Why it has no single right value, if so.
        self.ambiguity = ""
        self.writes = 0

    @property
    def is_exact(self) -> bool:
        return self.runs is None and self.variance is None and self.rounding is None

    def drawn(self) -> Array:
        """The runs, with all errors in them. An exact tensor gets runs that equal its values."""
        if self.runs is None:
            self.runs = np.empty((RUNS, *self.values.shape), self.values.dtype)
            self.runs[...] = self.values
        if self.variance is not None:
            self.noise.add_arithmetic(*self._flat(self.runs, self.variance))
        if self.rounding is not None:
            self.noise.add_rounding(*self._flat(self.runs, self.rounding))
            self.coarse = formats.coarsest(self.coarse, self.rounded_to)
        self.variance = self.rounding = None
        return self.runs

    def _flat(self, runs: Array, variance: Array) -> tuple[Array, Array, Array]:
        """Both parts of a complex number get its variance."""
        values, variance = self.values.reshape(-1).view(np.float64), variance.reshape(-1)
        runs = runs.reshape(RUNS, self.values.size).view(np.float64)
        return runs, values, variance if variance.size == values.size else variance.repeat(2)


class Estimate:
    """Floats are held as float64. `dtype` names the type that the reference sees."""

    __slots__ = ("contents", "dtype", "values")

    def __init__(self, contents: Contents, values: Array, dtype: str) -> None:
        """`values` are those of the contents, or a view of them."""
        self.contents, self.values, self.dtype = contents, values, dtype

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind in "fc"

    @property
    def is_exact(self) -> bool:
        return self.contents.is_exact

    @property
    def runs(self) -> Array:
        """The first axis counts them. A write to them reaches every view."""
        return self.part_of(self.contents.drawn())

    def part_of(self, whole: Array) -> Array:
        """This view of an array that is laid out as the contents are, or of several such."""
        base, values = self.contents.values, self.values
        if values is base:
            return whole
        extra = whole.ndim - base.ndim
        shape, strides = whole.shape[:extra] + values.shape, whole.strides[:extra] + values.strides
        if not values.size:
            return np.empty(shape, values.dtype)
        offset = values.__array_interface__["data"][0] - base.__array_interface__["data"][0]
        return np.ndarray(shape, values.dtype, whole.reshape(-1).view(np.uint8), offset, strides)

    def view(self, values: Array, dtype: str = "") -> "Estimate":
        return Estimate(self.contents, values, dtype or self.dtype)

    def transposed(self, order: list[int]) -> "Estimate":
        """A copy of a whole tensor, with its axes in another order in memory."""
        contents = copy(self.contents)
        for name in ("values", "runs", "variance", "rounding"):
            if (array := getattr(contents, name)) is not None:
                axes = [0, *(each + 1 for each in order)] if name == "runs" else order
                setattr(contents, name, array.transpose(axes).copy())
        return Estimate(contents, contents.values, self.dtype)

    def without_errors(self) -> "Estimate":
        values = self.values.copy()
        return Estimate(Contents(self.contents.noise, values, None), values, self.dtype)

    def write(self, source: "Estimate", index: Any = ...) -> None:
        """Copy values of the same type into these, with their runs. The index is exact."""
        mine, theirs = self.contents, source.contents
        if not (self.is_exact and source.is_exact):
            runs, new = self.runs, [source.values] * RUNS if source.is_exact else source.runs
            for run in range(RUNS):
                runs[run, ...][index] = new[run]
        self.values[index] = source.values
        mine.writes += 1
        mine.narrow = formats.coarsest(mine.narrow, theirs.narrow)
        mine.coarse = formats.coarsest(mine.coarse, theirs.coarse)
        mine.origin, mine.ambiguity = theirs.origin, mine.ambiguity or theirs.ambiguity
        mine.rounded_to, mine.is_cast = "", False
