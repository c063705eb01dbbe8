"""The closing table of a replay: logged and replayed time, weighted by the calls."""

from collections.abc import Callable
from typing import NamedTuple

from benchpy.replay.workload import Entry, Workload
from benchpy.reports.table import milliseconds, print_table, ratios


class Replayed(NamedTuple):
    entry: Entry
    # The time that all its calls would take, for each back end that timed it.
    times: dict[str, float]


def print_ranking(replayed: list[Replayed], backends: list[str], log: Workload) -> None:
    backends = [name for name in backends if any(name in each.times for each in replayed)]
    unused_ms = sum(log.unused_ms.values())
    total_ms = unused_ms + sum(each.logged_ms for each in log.entries.values())

    def logged(calls: int, time: float) -> list[str]:
        return [str(calls), milliseconds(time), f"{time / total_ms:.1%}" if total_ms else "-"]

    def row(part: list[Replayed], title: str) -> list[str]:
        calls, time = sum(e.calls for e, _ in part), sum(e.logged_ms for e, _ in part)
        return [
            *logged(calls, time),
            *(milliseconds(x) if x else "-" for x in _sums(part, backends)),
            title,
        ]

    rows = [row([each], str(each.entry.problem).removeprefix("--")) for each in replayed]
    rows += _totals(replayed, backends, row, blanks=3)
    if log.unused:
        rows.append(
            [*logged(log.unused.total(), unused_ms), *["-"] * len(backends), log.unused_title]
        )
    print_table(
        ["calls", "logged ms", "share", *(f"{name} ms" for name in backends), "problem"], rows
    )


def print_measured_ranking(replayed: list[Replayed], backends: list[str], top: int | None) -> None:
    """For a source without times: rank by those of the first back end, and show their shares."""
    backends = [name for name in backends if any(name in each.times for each in replayed)]
    first = backends[0] if backends else ""
    ranking = sorted(replayed, key=lambda each: -each.times.get(first, 0))
    total_ms = sum(each.times.get(first, 0) for each in ranking)

    def row(part: list[Replayed], title: str) -> list[str]:
        times = _sums(part, backends)
        share = f"{times[0] / total_ms:.1%}" if times and times[0] else "-"
        calls = sum(each.entry.calls for each in part)
        return [str(calls), share, *(milliseconds(x) if x else "-" for x in times), title]

    rows = [row([each], str(each.entry.problem).removeprefix("--")) for each in ranking[:top]]
    rows += _totals(ranking, backends, row, blanks=2)
    print_table(["calls", "share", *(f"{name} ms" for name in backends), "problem"], rows)


def _totals(
    replayed: list[Replayed],
    backends: list[str],
    row: Callable[[list[Replayed], str], list[str]],
    blanks: int,
) -> list[list[str]]:
    """`blanks` is the number of columns before those of the back ends."""
    rows = [row(replayed, "total")]
    timed_by_all = [each for each in replayed if len(each.times) == len(backends)]
    if 0 < len(timed_by_all) < len(replayed):
        rows.append(
            row(timed_by_all, f"total of the {len(timed_by_all)} that every back end timed")
        )
    if backends[1:]:
        title = f"that over the total on {backends[0]} (above 1 is slower)"
        rows.append([*[""] * blanks, *ratios(_sums(timed_by_all, backends)), title])
    return rows


def _sums(part: list[Replayed], backends: list[str]) -> list[float | None]:
    found = ([each.times[name] for each in part if name in each.times] for name in backends)
    return [sum(times) if len(times) == len(part) else None for times in found]
