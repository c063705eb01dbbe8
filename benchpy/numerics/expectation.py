"""What is expected of an output: its right values, and how far each may be off."""

from collections.abc import Callable, Iterator, Mapping
from math import inf
from types import EllipsisType
from typing import NamedTuple, Self

import numpy as np

from benchpy.tensors.dtypes import Array, widened

Tensors = Mapping[str, Array]

# References run on about this many elements at a time, which bounds their memory.
CHUNK_ELEMENTS = 1 << 19


def chunks(count: int, elements_each: int) -> Iterator[slice]:
    """Split `count` images or channels into slices that are small enough for a reference."""
    step = max(1, CHUNK_ELEMENTS // max(1, elements_each))
    return (slice(first, first + step) for first in range(0, count, step))


def all_widened(tensors: Tensors) -> Tensors:
    return {name: widened(values) for name, values in tensors.items()}


class Expectation(NamedTuple):
    """The expected values of part of an output, and the error allowed in each.

    The part starts at index `first` along `axis`.
    """

    output: str
    values: Array
    bound: Array | float
    first: int = 0
    axis: int = 0
    # Marks the elements at which NaN and infinities are also accepted.
    may_be_non_finite: Array | bool = False
    # A line for the report, if some of these values are wrong.
    note: str = ""
    # What a kernel may have before it rounds into a narrow output.
    before_store: "Expectation | None" = None
    # An error of this size fails if a large part of the output has it, though each is in bounds.
    overall_bound: Array | float = inf

    @property
    def region(self) -> tuple[slice | EllipsisType, ...]:
        """The position of these values in the whole output."""
        if not self.values.ndim:
            return (...,)
        along = slice(self.first, self.first + self.values.shape[self.axis])
        return (*[slice(None)] * self.axis, along)

    def rejects(self, got: Array) -> Array:
        """Mark the elements of this part that are beyond their bounds."""
        got = got.astype(np.float64)
        is_right = np.asarray(np.abs(got - self.values) <= self.bound)
        if not is_right.all():
            is_right |= (got == self.values) | (np.isnan(got) & np.isnan(self.values))
            is_right |= ~np.isfinite(got) & self.may_be_non_finite
        return np.asarray(~is_right)

    def open_at(self, where: Array) -> Self:
        """Return a copy that accepts any result at the marked elements."""
        if not where.any():
            return self
        return self._replace(
            values=np.where(where & ~np.isfinite(self.values), 0, self.values),
            bound=np.where(where, np.inf, self.bound),
            may_be_non_finite=where | self.may_be_non_finite,
        )


def with_non_finite_inputs(
    expect: Callable[[Tensors], Iterator[Expectation]], inputs: Tensors, spreads: bool
) -> Iterator[Expectation]:
    """Apply the NaN policy for sums, where the order of operations decides between NaN and inf."""
    clean, marked = (expect(non_finite_as(value, inputs)) for value in (0, np.nan))
    for true, piece, reached in zip(expect(inputs), clean, marked, strict=True):
        yield under_nan_policy(piece, true.values, np.isnan(reached.values), spreads)


def non_finite_as(value: float, inputs: Tensors) -> Tensors:
    return {
        name: np.where(np.isfinite(x), x, x.dtype.type(value)) if x.dtype.kind not in "iu" else x
        for name, x in inputs.items()
    }


def under_nan_policy(clean: Expectation, true: Array, reached: Array, spreads: bool) -> Expectation:
    """`clean` has zeros for the non-finite inputs, and those have `reached` some outputs.

    Such an output must be non-finite, unless the `true` value is finite. Any other output keeps its
    bound. It may also be non-finite if the algorithm `spreads` NaN.
    """
    return clean._replace(
        values=np.where(reached, true, clean.values),
        may_be_non_finite=reached | spreads | clean.may_be_non_finite,
    ).open_at(reached & np.isfinite(true))
