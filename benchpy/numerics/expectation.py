"""The two halves of a check: the inputs, and what is expected of the outputs."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from benchpy.tensors import fills
from benchpy.tensors.dtypes import Array, widened
from benchpy.tensors.named_fills import Change
from benchpy.tensors.spec import TensorSpec

Tensors = Mapping[str, Array]


class DataSet(NamedTuple):
    """One set of inputs for a check. Tensors without a fill of their own get `fill`."""

    fill: fills.Fill = fills.dense
    own_fills: Mapping[str, fills.Fill] = {}
    # Whether f32 arithmetic is exact on this data, so that no error is allowed.
    exact: bool = False
    # Gives the inputs that follow from the others, such as the mean that a backward pass reads.
    derive: Callable[[Tensors], Tensors] | None = None
    # Whether NaN and infinities go into sums, for `spoiled` to work out what they may do.
    spoils: bool = False
    # What a named fill does to some tensors, once they have their own types.
    changes: Mapping[str, tuple[Change, ...]] = {}

    def inputs(self, specs: Mapping[str, TensorSpec], seed: int, number: int) -> dict[str, Array]:
        """The data of a fill's `number`-th data set."""
        drawn = {}
        for name, spec in specs.items():
            if spec.role.is_filled:
                rng, fill = fills.generator(seed, number, name), self.own_fills.get(name, self.fill)
                drawn[name] = fills.as_type(fill(rng, spec.shape), spec.dtype)
                for change in self.changes.get(name, ()):
                    drawn[name] = change(rng, drawn[name])
        with np.errstate(all="ignore"):
            derived = self.derive(all_widened(drawn)).items() if self.derive else ()
            return drawn | {name: x.astype(drawn[name].dtype, copy=False) for name, x in derived}

    def changed(self, name: str, *changes: Change) -> Self:
        return self._replace(changes={**self.changes, name: self.changes.get(name, ()) + changes})


def all_widened(tensors: Tensors) -> Tensors:
    return {name: widened(values) for name, values in tensors.items()}


class Expectation(NamedTuple):
    """The right values of an output from `first` on along `axis`, and how far each may be off."""

    output: str
    values: Array
    bound: Array | float
    first: int = 0
    axis: int = 0
    # Where NaN and the infinities are right too.
    may_be_non_finite: Array | bool = False

    @property
    def region(self) -> tuple[slice, ...]:
        """Where the values lie in the whole output."""
        along = slice(self.first, self.first + self.values.shape[self.axis])
        return (*[slice(None)] * self.axis, along)

    def open_at(self, where: Array) -> Self:
        """With any result allowed at some elements."""
        if not where.any():
            return self
        return self._replace(
            values=np.where(where & ~np.isfinite(self.values), 0, self.values),
            bound=np.where(where, np.inf, self.bound),
            may_be_non_finite=where | self.may_be_non_finite,
        )


def spoiled(
    expect: Callable[[Tensors], Iterator[Expectation]], inputs: Tensors, spreads: bool
) -> Iterator[Expectation]:
    """The NaN policy for sums, in which the order of operations decides what an infinity becomes.

    An output that no NaN or infinity reaches keeps its bound, though it may be lost too if the
    algorithm `spreads` them. One that is reached must not be finite, unless the reference is.
    """

    def replaced(value: float) -> Tensors:
        return {n: np.where(np.isfinite(x), x, x.dtype.type(value)) for n, x in inputs.items()}

    pieces = zip(expect(inputs), expect(replaced(0)), expect(replaced(np.nan)), strict=True)
    for true, clean, marked in pieces:
        reached = np.isnan(marked.values)
        yield clean._replace(
            values=np.where(reached, true.values, clean.values), may_be_non_finite=reached | spreads
        ).open_at(reached & np.isfinite(true.values))
