"""Places where a kernel may go another way than the exact values do, and all runs must agree.

Runs cannot each route their tokens to other experts, because their shapes would differ. So they
follow the exact choice, and the fork records what else was allowed. `choices` then finds out which
way the kernel went.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from benchpy.numerics.derived.estimate import Estimate
from benchpy.numerics.derived.noise import DEVIATIONS, spread
from benchpy.tensors.dtypes import Array

# A fork's kind and shape, and how many such came before it in the reference.
Key = tuple[str, tuple[int, ...], int]
_LARGEST = np.finfo(np.float64).max


class Choice(NamedTuple):
    """Other indices for some lines of a selection, or other values for some elements."""

    places: Array
    values: Array


class Order(NamedTuple):
    """Which indices a selection gives: those at some `places` of each line, once it is sorted."""

    axis: int
    places: range
    descending: bool = False
    # Places of one group may be in any order. There is a number for each place of the whole line.
    groups: Array | None = None
    # Whether equal values keep their order, and whether a NaN comes first in either direction.
    is_stable: bool = False
    nan_first: bool = False


@dataclass
class Selection:
    """The lines of a selection that have more than one right answer."""

    order: Order
    # The indices of all lines, and the shape in which the reference has them.
    indices: Array
    shape: tuple[int, ...]
    lines: Array
    # For each of those lines: values that sort upwards, and how far each may be off.
    keys: Array
    reach: Array

    @cached_property
    def ranking(self) -> Array:
        """All indices of each line, in the order that was chosen."""
        return self._completed(np.array(self.order.places), self.indices[self.lines])

    def lines_of(self, output: Array) -> Array:
        """An output with a row for each line, in doubt or not."""
        if output.ndim == len(self.shape):
            output = np.moveaxis(output, self.order.axis, -1)
        return output.reshape(len(self.indices), -1)

    def proposed(self, columns: Array, indices: Array) -> Choice:
        """Those lines for which these indices are allowed in these columns of the result."""
        is_in_range = ((indices >= 0) & (indices < self.keys.shape[1])).all(1)
        is_distinct = (np.diff(np.sort(indices)) != 0).all(1)
        is_valid = is_in_range & is_distinct
        indices = np.where(is_valid[:, None], indices, self.indices[self.lines][:, columns])
        ranking = self._completed(np.array(self.order.places)[columns], indices)
        return self.choice(ranking, is_valid & self._allows(ranking))

    def allowed_of(self, choice: Choice) -> Choice:
        wanted = self.indices.copy()
        wanted[choice.places] = choice.values
        found = self.proposed(np.arange(wanted.shape[1]), wanted[self.lines])
        is_chosen = np.isin(found.places, choice.places)
        return Choice(found.places[is_chosen], found.values[is_chosen])

    def swapped(self, first: int, second: int) -> Choice:
        """Those lines in which two places may change their indices."""
        ranking = self.ranking.copy()
        ranking[:, [first, second]] = ranking[:, [second, first]]
        return self.choice(ranking, self._allows(ranking))

    def swaps(self, most: int) -> list[tuple[int, int]] | None:
        """The pairs of places whose bounds overlap in some line; None if there are too many."""
        low, high = self._ends(self.ranking)
        found, places = [], self.order.places
        for place in places:
            overlaps = ((low <= high[:, place, None]) & (high >= low[:, place, None])).any(0)
            others = np.flatnonzero(overlaps).tolist()
            found += [(place, each) for each in others if each > place or each < places.start]
            if len(found) > most:
                return None
        return sorted(found, key=lambda pair: abs(pair[1] - pair[0]))

    def shuffled(self, rng: np.random.Generator, lines: Array) -> Choice:
        """An allowed order for some lines, at random."""
        keys = self.keys + self.reach * rng.uniform(-1, 1, self.keys.shape)
        ties = np.indices(keys.shape)[1] if self.order.is_stable else rng.random(keys.shape)
        return self.choice(np.lexsort((ties, keys)), np.isin(self.lines, lines))

    def choice(self, ranking: Array, is_chosen: Array) -> Choice:
        places = self.order.places
        return Choice(self.lines[is_chosen], ranking[is_chosen, places.start : places.stop])

    def _completed(self, places: Array, indices: Array) -> Array:
        """The other indices fill the other places, in the order of their values."""
        rest = np.argsort(self.keys, kind="stable")
        is_taken = np.zeros(rest.shape, bool)
        np.put_along_axis(is_taken, indices, True, 1)
        ranking, is_free = np.empty_like(rest), np.ones(rest.shape[1], bool)
        ranking[:, places], is_free[places] = indices, False
        left = rest[~np.take_along_axis(is_taken, rest, 1)]
        ranking[:, is_free] = left.reshape(len(rest), is_free.sum())
        return ranking

    def _allows(self, ranking: Array) -> Array:
        """No value is surely above one of a later group."""
        low, high = self._ends(ranking)
        before = np.maximum.accumulate(low, 1)[:, :-1]
        after = np.minimum.accumulate(high[:, ::-1], 1)[:, -2::-1]
        is_in_order = before <= after
        if self.order.groups is not None:
            is_in_order |= np.diff(self.order.groups) == 0
        if self.order.is_stable:
            is_tie = (low[:, :-1] == high[:, 1:]) & (high[:, :-1] == low[:, 1:])
            is_in_order &= ~is_tie | (np.diff(ranking) > 0)
        return np.asarray(is_in_order.all(1))

    def _ends(self, ranking: Array) -> tuple[Array, Array]:
        keys, reach = (np.take_along_axis(each, ranking, 1) for each in (self.keys, self.reach))
        return keys - reach, keys + reach


class Forks:
    """The forks of one trace. `choices` are the ways that it takes in place of the exact ones.

    The first trace with some choices takes only those that it finds allowed. Later ones repeat what
    it has `taken`, so that they all have the same exact values.
    """

    def __init__(self, choices: Mapping[Key, Choice], is_first: bool) -> None:
        self._choices, self._is_first, self._counts = choices, is_first, Counter[object]()
        self.taken: dict[Key, Choice] = {}
        self.selections: dict[Key, Selection] = {}
        # The runs of masks that gave a shape, and of tensors that became Python numbers.
        self.followed: dict[Key, Array] = {}

    def select(self, x: Estimate, indices: Array, order: Order) -> tuple[Array, Array]:
        """The indices to go on with, and the lines in which others would be right too.

        The exact `indices` have the rank of x.
        """
        key, open_lines = self._key("selection", (*x.values.shape, len(order.places))), np.arange(0)
        if not indices.size:
            return indices, open_lines
        moved, choice = np.moveaxis(indices, order.axis, -1), self._choices.get(key)
        found = moved.reshape(-1, len(order.places)).copy()
        selection = None
        if self._is_first or not x.is_exact:
            selection = _selection(x, found, indices.shape, order)
        if selection:
            self.selections[key], open_lines = selection, selection.lines
        if choice and self._is_first:
            choice = selection.allowed_of(choice) if selection else None
        if choice:
            found[choice.places], self.taken[key] = choice.values, choice
        return np.moveaxis(found.reshape(moved.shape), -1, order.axis), open_lines

    def follow(self, x: Estimate) -> Estimate:
        """The exact values alone, for a use that the runs cannot each have for themselves."""
        key = self._key("followed", x.values.shape)
        if choice := self._choices.get(key):
            x.values.flat[choice.places] = choice.values
        if x.is_exact:
            return x
        if (x.runs != x.values).any():
            self.followed[key] = x.runs.copy()
        return x.without_errors()

    def forget(self) -> None:
        """The reference starts again."""
        for each in (self._counts, self.taken, self.selections, self.followed):
            each.clear()

    def _key(self, kind: str, shape: tuple[int, ...]) -> Key:
        self._counts[kind, shape] += 1
        return kind, shape, self._counts[kind, shape]


def _selection(x: Estimate, found: Array, shape: tuple[int, ...], order: Order) -> Selection | None:
    def lines_of(values: Array) -> Array:
        return np.moveaxis(values, order.axis, -1).reshape(len(found), -1)

    keys = lines_of(x.values).astype(np.float64) * (-1 if order.descending else 1)
    nan = -np.inf if order.descending or order.nan_first else np.inf
    keys = np.nan_to_num(keys, nan=nan, posinf=_LARGEST, neginf=-_LARGEST)
    reach = np.zeros(keys.shape)
    if not x.is_exact:
        reach = np.nan_to_num(DEVIATIONS * lines_of(spread(x.runs, x.values)), nan=_LARGEST)
    low, high = keys - reach, keys + reach
    chosen_low, chosen_high = (np.take_along_axis(each, found, 1) for each in (low, high))
    is_near = (low <= chosen_high.max(1)[:, None]) & (high >= chosen_low.min(1)[:, None])
    is_open = is_near.sum(1) > found.shape[1]
    is_open |= (chosen_high[:, :-1] >= chosen_low[:, 1:]).any(1)
    if order.groups is not None:
        is_open |= True
    lines = np.flatnonzero(is_open)
    return Selection(order, found, shape, lines, keys[lines], reach[lines]) if len(lines) else None
