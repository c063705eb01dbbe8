"""The closing table of a replay: logged and replayed time, weighted by the calls."""

from typing import NamedTuple

from benchpy.replay.log import Log, LogEntry
from benchpy.reports.table import milliseconds, print_table, ratios


class Replayed(NamedTuple):
    entry: LogEntry
    # The time that all its calls would take, for each back end that timed it.
    times: dict[str, float]


def print_ranking(replayed: list[Replayed], backends: list[str], log: Log) -> None:
    backends = [name for name in backends if any(name in each.times for each in replayed)]
    unused_ms = sum(log.unused_ms.values())
    total_ms = unused_ms + sum(each.logged_ms for each in log.entries.values())

    def logged(calls: int, time: float) -> list[str]:
        return [str(calls), milliseconds(time), f"{time / total_ms:.1%}" if total_ms else "-"]

    def sums(part: list[Replayed]) -> list[float | None]:
        found = ([each.times[name] for each in part if name in each.times] for name in backends)
        return [sum(times) if len(times) == len(part) else None for times in found]

    def row(part: list[Replayed], title: str) -> list[str]:
        calls, time = sum(e.calls for e, _ in part), sum(e.logged_ms for e, _ in part)
        return [*logged(calls, time), *(milliseconds(x) if x else "-" for x in sums(part)), title]

    rows = [row([each], str(each.entry.problem).removeprefix("--")) for each in replayed]
    rows.append(row(replayed, "total"))
    timed_by_all = [each for each in replayed if len(each.times) == len(backends)]
    if 0 < len(timed_by_all) < len(replayed):
        rows.append(
            row(timed_by_all, f"total of the {len(timed_by_all)} that every back end timed")
        )
    if backends[1:]:
        title = f"that over the total on {backends[0]} (above 1 is slower)"
        rows.append(["", "", "", *ratios(sums(timed_by_all)), title])
    if log.unused:
        rows.append(
            [*logged(log.unused.total(), unused_ms), *["-"] * len(backends), "unused lines"]
        )
    print_table(
        ["calls", "logged ms", "share", *(f"{name} ms" for name in backends), "problem"], rows
    )
