"""Finds out which of a selection's allowed answers a kernel has given.

This only proposes. The reference is then traced again with that choice, which it takes only if it
is allowed, and the outputs are judged by that trace.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from benchpy.numerics.derived.forks import Choice, Selection
from benchpy.tensors.dtypes import Array

# A selection with more pairs of places in doubt than this is not searched.
_MOST_SWAPS = 96
# An element belongs to a line if, in every trial, it is this near to having changed or not.
_CLEAR = 0.3


class Evidence(NamedTuple):
    """By the name of each output."""

    exact: Mapping[str, Array]
    got: Mapping[str, Array]
    is_wrong: Mapping[str, Array]

    def flat(self, outputs: Mapping[str, Array]) -> Array:
        return np.concatenate([outputs[name].ravel() for name in self.exact], dtype=np.float64)


class Found(NamedTuple):
    choice: Choice
    # The lines for which the outputs do not tell, such as those that end in one sum.
    undecided: Array


def search(
    selection: Selection,
    evidence: Evidence,
    evaluate: Callable[[Choice], Mapping[str, Array] | None],
) -> Found:
    """`evaluate` gives the exact outputs under a choice; None if it has none of the same shapes."""
    if (choice := _from_returned_indices(selection, evidence)) is not None:
        return Found(_changes(selection, choice), np.arange(0))
    for choice in _from_marked_places(selection, evidence):
        if len((changes := _changes(selection, choice)).places):
            return Found(changes, np.arange(0))
    best, gains = selection.indices.copy(), np.zeros(len(selection.indices))
    swaps = selection.swaps(_MOST_SWAPS)
    is_undecided = np.full(len(gains), swaps is None)
    for pair in swaps or ():
        choice = selection.swapped(*pair)
        gain, is_hidden = _gains(choice, evidence, evaluate)
        is_better = gain > gains[choice.places]
        lines = choice.places[is_better]
        best[lines], gains[lines] = choice.values[is_better], gain[is_better]
        is_undecided[choice.places] |= is_hidden
    return Found(
        _changes(selection, Choice(np.arange(len(best)), best)), np.flatnonzero(is_undecided)
    )


def merged(earlier: Choice | None, later: Choice) -> Choice:
    if earlier is None:
        return later
    kept = ~np.isin(earlier.places, later.places)
    return Choice(*(np.concatenate([a[kept], b]) for a, b in zip(earlier, later, strict=True)))


def _changes(selection: Selection, choice: Choice) -> Choice:
    differs = (selection.indices[choice.places] != choice.values).any(1)
    return Choice(choice.places[differs], choice.values[differs])


def _from_returned_indices(selection: Selection, evidence: Evidence) -> Choice | None:
    """If an output holds the indices, or some of their columns, the kernel has told its choice."""
    indices = selection.indices
    for name, exact in evidence.exact.items():
        if not 0 < exact.size <= indices.size or exact.size % len(indices):
            continue
        order, lines = np.argsort(indices[0]), selection.lines_of(exact)
        columns = order[np.searchsorted(indices[0], lines[0], sorter=order) % len(order)]
        if np.array_equal(indices[:, columns], lines) and len(set(columns)) == len(columns):
            got = selection.lines_of(evidence.got[name].astype(np.float64))[selection.lines]
            return selection.proposed(columns, np.nan_to_num(got, nan=-1).astype(np.int64))
    return None


def _from_marked_places(selection: Selection, evidence: Evidence) -> Iterator[Choice]:
    """In a gradient or a mask, which has the operand's shape, the chosen places stand out."""
    lines, chosen = selection.lines, selection.indices[selection.lines]
    count, length = chosen.shape[1], selection.keys.shape[1]

    def largest(output: Array) -> Array:
        sizes = np.abs(selection.lines_of(output)[lines].astype(np.float64))
        return np.argsort(-sizes, kind="stable")[:, :count]

    for name, exact in evidence.exact.items():
        if count < length and exact.size == len(selection.indices) * length:
            marked = largest(exact)
            tells = (np.sort(marked) == np.sort(chosen)).all(1)
            tells &= selection.lines_of(evidence.is_wrong[name])[lines].any(1)
            ranks = (chosen[:, :, None] == marked[:, None]).argmax(2)
            indices = np.take_along_axis(largest(evidence.got[name]), ranks, 1)
            yield selection.proposed(np.arange(count), np.where(tells[:, None], indices, chosen))


def _gains(
    choice: Choice, evidence: Evidence, evaluate: Callable[[Choice], Mapping[str, Array] | None]
) -> tuple[Array, Array]:
    """How much nearer to the kernel each line's change brings the outputs, and whether that is
    hidden.

    A line, such as a token, mostly changes elements of its own. Each trial changes the lines whose
    number has one bit set, so the trials in which an element changes spell its line's number.
    """
    count, exact = len(choice.places), evidence.flat(evidence.exact)
    nothing, everything = np.zeros(count, bool), np.ones(count, bool)

    def change_by(lines: Array) -> Array:
        found = evaluate(Choice(choice.places[lines], choice.values[lines]))
        return np.nan_to_num(evidence.flat(found) - exact) if found else np.full_like(exact, np.nan)

    if not count:
        return np.zeros(0), nothing
    change, is_wrong = change_by(everything), evidence.flat(evidence.is_wrong) != 0
    if np.isnan(change).any():
        return np.zeros(count), everything
    # Less is float64's own rounding, as of the same experts' sum in another order.
    is_clear = np.abs(change) > 2.0**-36 * np.abs(exact)
    if not (is_clear & is_wrong).any():
        return np.zeros(count), nothing
    owners = np.zeros(exact.shape, np.int64)
    for bit in range((count - 1).bit_length()):
        share = change_by(np.arange(count) >> bit & 1 == 1) / change
        is_clear &= (np.abs(share) < _CLEAR) | (np.abs(share - 1) < _CLEAR)
        owners |= (share > 0.5) << bit
    is_clear &= owners < count
    error = np.nan_to_num(evidence.flat(evidence.got) - exact, posinf=0, neginf=0)
    gain, owned, wrong = (
        np.bincount(owners[is_clear], each[is_clear], count)
        for each in (change * (2 * error - change), np.ones_like(exact), is_wrong)
    )
    return gain * (wrong > 0), owned < 2
