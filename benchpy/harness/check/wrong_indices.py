"""The indices along one axis at which elements are wrong, and the words for their pattern."""

import numpy as np

from benchpy.harness.check.axis_names import NOUNS
from benchpy.tensors.dtypes import Array

# Of more indices than this, only the lowest are kept.
_MOST_KEPT = 1 << 16
_MOST_RUNS_LISTED = 4
_LONGEST_PERIOD = 128
# Fewer repeats than this may be chance.
_FEWEST_REPEATS = 3


class WrongIndices:
    def __init__(self, name: str, size: int) -> None:
        self._size = size
        self._indices: Array = np.empty(0, np.int64)
        self._last = 0
        is_noun = name in NOUNS
        self._one, self._many = (name, f"{name}s") if is_noun else ("index", "indices")
        self._suffix = "" if is_noun else f" along {name}"

    def add(self, indices: Array) -> None:
        """They are sorted, and at least one."""
        self._last = max(self._last, int(indices[-1]))
        both = np.sort(np.concatenate([self._indices, indices[:_MOST_KEPT]]))
        self._indices = both[np.diff(both, prepend=-1) > 0][:_MOST_KEPT].copy()

    def __str__(self) -> str:
        """Empty if the wrong elements are all along the axis."""
        indices = self._indices
        if indices[-1] != self._last:
            span = f"from {indices[0]} to {self._last}"
            return f"over {_MOST_KEPT} {self._many} {span}{self._suffix}"
        if len(indices) == self._size:
            return ""
        return (self._ends() or self._period() or self._list()) + self._suffix

    def _ends(self) -> str:
        if len(self._indices) > 2 or self._last != self._size - 1:
            return ""
        if len(self._indices) == 1:
            return f"last {self._one}"
        return f"first and last {self._one}" if self._indices[0] == 0 else ""

    def _period(self) -> str:
        """A pattern that repeats along the whole axis."""
        indices = self._indices
        for period in range(2, min(_LONGEST_PERIOD, self._size // _FEWEST_REPEATS) + 1):
            offsets = indices[indices < period]
            expected = ((self._size - 1 - offsets) // period + 1).sum()
            if expected != len(indices) or not np.isin(indices % period, offsets).all():
                continue
            if period == 2:
                return f"{'odd' if offsets[0] else 'even'} {self._many}"
            if len(offsets) == 1:
                return f"every {_ordinal(period)} {self._one} from {offsets[0]}"
            if runs := _runs(offsets):
                return f"{self._many} {runs} of every {period}"
        return ""

    def _list(self) -> str:
        indices, count = self._indices, len(self._indices)
        step, span = int(np.gcd.reduce(np.diff(indices))), f"from {indices[0]} to {self._last}"
        if step > 1 and count >= _FEWEST_REPEATS and indices[0] + (count - 1) * step == self._last:
            return f"every {_ordinal(step)} {self._one} {span}"
        if runs := _runs(indices):
            return f"{self._one if count == 1 else self._many} {runs}"
        steps = f" in steps that are multiples of {step}" if step > 1 else ""
        return f"{count} {self._many} {span}{steps}"


def _runs(indices: Array) -> str:
    """Such as "1, 4 and 8 to 11", or nothing if there are too many runs to list."""
    breaks = np.flatnonzero(np.diff(indices) > 1) + 1
    if len(breaks) >= _MOST_RUNS_LISTED:
        return ""
    *others, last = (
        f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0])
        for run in np.split(indices, breaks)
    )
    return f"{', '.join(others)} and {last}" if others else last


def _ordinal(number: int) -> str:
    if number % 100 in (11, 12, 13):
        return f"{number}th"
    return f"{number}{({1: 'st', 2: 'nd', 3: 'rd'}).get(number % 10, 'th')}"
