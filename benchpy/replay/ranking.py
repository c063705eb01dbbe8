"""The closing tables of a replay: the time of each kind of operator, and of each problem."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from benchpy.replay.workload import NOT_COVERED, Entry, Workload
from benchpy.reports.table import milliseconds, print_table, ratios


class Replayed(NamedTuple):
    entry: Entry
    # The time that all its calls would take, for each back end that timed it.
    times: dict[str, float]


class Ranking:
    """A source with times ranks by those. Any other ranks by the first back end's."""

    def __init__(self, replayed: list[Replayed], backends: list[str], workload: Workload) -> None:
        self._workload, self._has_times = workload, workload.has_times
        self._backends = [name for name in backends if any(name in x.times for x in replayed)]
        self._replayed = sorted(replayed, key=lambda each: -self._size([each]))

    def print(self, top: int | None) -> None:
        kinds = defaultdict(list)
        for each in self._replayed:
            kinds[each.entry.problem.driver].append(each)
        by_size = sorted(kinds.items(), key=lambda each: -self._size(each[1]))
        self._print("kind", [self._row(part, kind) for kind, part in by_size])
        rows = [self._row([x], _title(x.entry)) for x in self._replayed[:top]]
        self._print("problem", [*rows, *self._totals()])

    def _print(self, title: str, rows: list[list[str]]) -> None:
        own = ["logged ms", "share"] if self._has_times else ["share of nodes"]
        print_table(["calls", *own, *(f"{name} ms" for name in self._backends), title], rows)

    def _size(self, part: list[Replayed]) -> float:
        if self._has_times:
            return sum(each.entry.logged_ms for each in part)
        return sum(each.times.get(name, 0) for each in part for name in self._backends[:1])

    def _recorded(self, calls: int, operators: float, ms: float) -> list[str]:
        share = f"{self._workload.share(operators, ms):.1%}"
        return [str(calls), *[milliseconds(ms)] * self._has_times, share]

    def _row(self, part: list[Replayed], title: str) -> list[str]:
        entries = [each.entry for each in part]
        calls, operators = sum(e.calls for e in entries), sum(e.operators for e in entries)
        recorded = self._recorded(calls, operators, sum(e.logged_ms for e in entries))
        return [*recorded, *(milliseconds(x) if x else "-" for x in self._sums(part)), title]

    def _totals(self) -> Iterator[list[str]]:
        backends = self._backends
        yield self._row(self._replayed, "total")
        timed_by_all = [each for each in self._replayed if len(each.times) == len(backends)]
        if 0 < len(timed_by_all) < len(self._replayed):
            title = f"total of the {len(timed_by_all)} that every back end timed"
            yield self._row(timed_by_all, title)
        if backends[1:]:
            title = f"that over the total on {backends[0]} (above 1 is slower)"
            yield [*[""] * (2 + self._has_times), *ratios(self._sums(timed_by_all)), title]
        if (rest := self._workload.totals()[NOT_COVERED]).calls:
            recorded = self._recorded(rest.calls, rest.calls, rest.ms)
            yield [*recorded, *["-"] * len(backends), self._workload.unused_title]

    def _sums(self, part: list[Replayed]) -> list[float | None]:
        found = ([x.times[name] for x in part if name in x.times] for name in self._backends)
        return [sum(times) if len(times) == len(part) else None for times in found]


def _title(entry: Entry) -> str:
    return str(entry.problem).removeprefix("--")
