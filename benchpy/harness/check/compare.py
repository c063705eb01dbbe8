"""Element by element: is each output within its own bound of the reference?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from benchpy.harness.check.wrong_elements import UNWRITTEN, WrongElements
from benchpy.numerics.expectation import Expectation
from benchpy.numerics.resolution import Resolver
from benchpy.tensors.dtypes import Array

MOST_SHOWN = 10
_NOT_WRITTEN = "were not written, or were computed from what it held before"


class Mismatch(NamedTuple):
    ratio: float
    output: str
    flat_index: int
    position: tuple[int, ...]
    expected: float
    got: float
    bound: float

    def __str__(self) -> str:
        """benchdnn's line, with the bound added."""
        difference = abs(self.got - self.expected)
        return (
            f"[{self.flat_index:4}][{self.output.upper()}][{':'.join(map(str, self.position))}] "
            f"exp_f32:{self.expected:12.9g} exp:{self.expected:12.9g} got:{self.got:12.9g} "
            f"diff:{difference:8g} rdiff:{difference / (abs(self.expected) or 1):8g} "
            f"bound:{self.bound:8g}"
        )


@dataclass
class ErrorTally:
    """The tally over all the pieces that `add` has seen."""

    total: int = 0
    errors: int = 0
    # The worst error as a share of its bound.
    error_ratio: float = 0.0
    worst: list[Mismatch] = field(default_factory=list)
    # Gathers what the resolution is found from, if that is wanted.
    resolver: Resolver | None = None
    # By the name of each output that has some.
    wrong: dict[str, WrongElements] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)

    def include(self, passed: "ErrorTally") -> None:
        self.total += passed.total
        self.error_ratio = max(self.error_ratio, passed.error_ratio)
        if self.resolver and passed.resolver:
            self.resolver.include(passed.resolver)

    def report(self) -> str:
        """The worst elements, and then where and how each output is wrong."""
        lines = [*map(str, self.worst)]
        for name, elements in self.wrong.items():
            lines.append(f"{name}: {elements}")
            if self.notes[name]:
                lines.append(f"{name}: {self.notes[name]}")
            if elements.kinds[UNWRITTEN]:
                lines.append(f"elements of {name} {_NOT_WRITTEN}")
        return "\n".join(lines)

    def add(self, expected: Expectation, output: Array, axis_names: Sequence[str] = ()) -> None:
        """Compare one piece of the whole `output`. The names are for the report."""
        values, bound = expected.values, expected.bound
        output = np.atleast_1d(output) if values.ndim else output
        got = output[expected.region]
        assert got.shape == values.shape
        self.total += values.size
        if not values.size:
            return
        if self.resolver:
            self.resolver.add(expected, output.size, output.dtype.kind == "u")
        ratios = _error_ratios(got, values, bound)
        largest = float(ratios.max())
        if not largest <= 1:
            # 0/0 and inf - inf are no errors. Any other NaN is the worst of them.
            ratios[np.isnan(ratios)] = inf
            ratios[(got == values) | (np.isnan(got) & np.isnan(values))] = 0
            ratios[~np.isfinite(got) & expected.may_be_non_finite] = 0
            largest = float(ratios.max())
        if largest > 1:
            self._record(expected, output, ratios)
            if expected.output not in self.wrong:
                self.wrong[expected.output] = WrongElements(output.shape, axis_names)
            self.wrong[expected.output].add(expected, got, ratios)
            self.notes[expected.output] = expected.note
        self.error_ratio = max(self.error_ratio, largest)

    def _record(self, expected: Expectation, output: Array, ratios: Array) -> None:
        got, flat = output[expected.region], ratios.ravel()
        wrong = np.flatnonzero(flat > 1)
        self.errors += len(wrong)
        bounds = np.broadcast_to(expected.bound, got.shape)
        for index in wrong[np.argsort(-flat[wrong], kind="stable")[:MOST_SHOWN]].tolist():
            at = tuple(map(int, np.unravel_index(index, got.shape)))
            whole = tuple(i + expected.first * (dim == expected.axis) for dim, i in enumerate(at))
            place = int(np.ravel_multi_index(whole, output.shape)) if whole else 0, whole
            numbers = float(expected.values[at]), float(got[at]), float(bounds[at])
            self.worst.append(Mismatch(float(flat[index]), expected.output, *place, *numbers))
        self.worst = sorted(self.worst, key=lambda each: -each.ratio)[:MOST_SHOWN]


def _error_ratios(got: Array, values: Array, bound: Array | float) -> Array:
    ratios = np.empty_like(values, np.float64)
    with np.errstate(all="ignore"):
        ratios[...] = got
        ratios -= values
        np.abs(ratios, out=ratios)
        ratios /= bound
    return ratios
