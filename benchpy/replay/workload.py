"""What a model does, as problems with their numbers of calls, and what no problem covers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError

MOST_PROBLEMS = 100_000
LONGEST_REASON = 200


@dataclass
class Entry:
    """A distinct problem, with its number of calls and the time that they took when recorded."""

    problem: Problem
    calls: int = 0
    logged_ms: float = 0.0


@dataclass
class Workload:
    # What the source is, for a batch file's first line, and the title of what is not covered.
    title: ClassVar[str]
    unused_title: ClassVar[str]
    # False if the source holds no times.
    has_times: ClassVar[bool] = True

    entries: dict[str, Entry] = field(default_factory=dict)
    # For each kind of call that became no problem: their count, and their time where it is known.
    unused: Counter[str] = field(default_factory=Counter)
    unused_ms: dict[str, float] = field(default_factory=dict)
    # For each value that the source omits, the number of calls for which it was assumed.
    assumptions: Counter[str] = field(default_factory=Counter)

    def entry_of(self, problem: Problem) -> Entry:
        entry = self.entries.setdefault(str(problem), Entry(problem))
        if len(self.entries) > MOST_PROBLEMS:
            raise InputError(f"more distinct problems than the limit of {MOST_PROBLEMS:,}")
        return entry

    def count_unused(self, reason: str, milliseconds: float = 0.0) -> None:
        self.unused[reason] += 1
        self.unused_ms[reason] = self.unused_ms.get(reason, 0) + milliseconds

    def account(self) -> Iterator[str]:
        """The lines that say how much of the source the problems cover."""
        for assumption, count in self.assumptions.most_common():
            yield f"assumed for {count} of the calls: {assumption}"


def ranked(entries: Iterable[Entry]) -> list[Entry]:
    """Merge the entries of equal problems, and rank them by logged time, and then by calls."""
    merged: dict[str, Entry] = {}
    for each in entries:
        total = merged.setdefault(str(each.problem), Entry(each.problem))
        total.calls += each.calls
        total.logged_ms += each.logged_ms
    return sorted(merged.values(), key=lambda each: (-each.logged_ms, -each.calls))
