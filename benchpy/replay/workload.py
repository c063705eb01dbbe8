"""What a model does, as problems with their numbers of calls, and how much of it they cover."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import shorten
from typing import ClassVar

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError

MOST_PROBLEMS = 100_000
LONGEST_REASON = 200
EXACT, APPROXIMATE, NOT_COVERED = "exact", "approximate", "not covered"


@dataclass
class Entry:
    """A distinct problem, with its number of calls and the time that they took when recorded."""

    problem: Problem
    calls: int = 0
    logged_ms: float = 0.0
    # The operators that it stands for. Several problems of one operator each have a part of it.
    operators: float = 0.0
    # How it differs from some of them.
    notes: set[str] = field(default_factory=set)


@dataclass
class Amount:
    """A number of operators, and their time where it is known."""

    calls: int = 0
    ms: float = 0.0


@dataclass
class Workload:
    # What the source is, for a batch file's first line, and the title of what is not covered.
    title: ClassVar[str]
    unused_title: ClassVar[str]
    # False if the source holds no times.
    has_times: ClassVar[bool] = True

    entries: dict[str, Entry] = field(default_factory=dict)
    # Each operator counts in one of these three. The last two go by the reason.
    exact: Amount = field(default_factory=Amount)
    approximate: dict[str, Amount] = field(default_factory=dict)
    unused: dict[str, Amount] = field(default_factory=dict)

    def entry_of(self, problem: Problem) -> Entry:
        entry = self.entries.setdefault(str(problem), Entry(problem))
        if len(self.entries) > MOST_PROBLEMS:
            raise InputError(f"more distinct problems than the limit of {MOST_PROBLEMS:,}")
        return entry

    def amount_for(self, name: str, entries: Sequence[Entry], notes: Iterable[str]) -> Amount:
        """Where an operator counts whose problems differ from it as the notes say."""
        if not (notes := list(dict.fromkeys(notes))):
            return self.exact
        for entry in entries:
            entry.notes.update(notes)
        reason = ": ".join(filter(None, (name, "; ".join(notes))))
        return self.approximate.setdefault(shorten(reason, 2 * LONGEST_REASON), Amount())

    def unused_for(self, reason: str) -> Amount:
        return self.unused.setdefault(shorten(reason, LONGEST_REASON), Amount())

    def totals(self) -> dict[str, Amount]:
        parts = {APPROXIMATE: self.approximate.values(), NOT_COVERED: self.unused.values()}
        return {EXACT: self.exact} | {
            name: Amount(sum(x.calls for x in part), sum(x.ms for x in part))
            for name, part in parts.items()
        }

    def share(self, calls: float, ms: float) -> float:
        """Of all operators: by time if the source has times, and otherwise by count."""
        totals = self.totals().values()
        if all_ms := sum(each.ms for each in totals):
            return ms / all_ms
        return calls / (sum(each.calls for each in totals) or 1)

    def account(self) -> Iterator[str]:
        """The lines that say how much of the source the problems cover."""
        yield " ".join(
            f"{name}:{self.share(each.calls, each.ms):.1%} ({each.calls})"
            for name, each in self.totals().items()
        )

    def why_not_strict(self) -> str:
        if self.unused:
            return "some work has no problem"
        return "some problems only approximate their operators" if self.approximate else ""

    def steps(self, weights_calls: Counter[object]) -> int:
        """How often the model ran, given how many calls read the weights of each shape."""
        return 1


def by_size(amounts: dict[str, Amount]) -> list[tuple[str, Amount]]:
    return sorted(amounts.items(), key=lambda each: (-each[1].ms, -each[1].calls))


def ranked(entries: Iterable[Entry]) -> list[Entry]:
    """Merge the entries of equal problems, and rank them by logged time, and then by calls."""
    merged: dict[str, Entry] = {}
    for each in entries:
        total = merged.setdefault(str(each.problem), Entry(each.problem))
        total.calls += each.calls
        total.logged_ms += each.logged_ms
        total.operators += each.operators
        total.notes |= each.notes
    return sorted(merged.values(), key=lambda each: (-each.logged_ms, -each.calls))
