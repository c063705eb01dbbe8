"""Whether stored reports hold every case of their runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from benchpy.results.result import BEFORE_START

_MOST_SHARDS_NAMED = 20


class _Part(NamedTuple):
    """What one file has of one shard."""

    path: str
    finished: set[int]
    cases: int


def is_finished(rows: pd.DataFrame) -> "pd.Series[bool]":
    """For each row of one report, whether its case has run and has all its rows."""
    counted = (rows.run != "") & (rows.reason != BEFORE_START)
    found = counted.groupby([rows.run, rows["case"]], dropna=False).transform("sum")
    return counted & (found >= rows.case_rows)


def unfinished(reports: Sequence[tuple[str, pd.DataFrame]]) -> Iterator[str]:
    """A sentence for each report that lacks cases of its own shard."""
    shards: dict[Any, list[_Part]] = defaultdict(list)
    for path, rows in reports:
        marked = rows.assign(is_finished=is_finished(rows))[rows.run != ""]
        for key, part in marked.groupby(["run", "shard", "shards", "cases"]):
            finished = set(part[part.is_finished]["case"])
            shards[key].append(_Part(path, finished, int(part.cases.iloc[0])))
    for (_, shard, count, cases), parts in shards.items():
        short = [each for each in parts if len(each.finished) < cases]
        # One file may go on, by --start, where another has stopped.
        if len(set[int]().union(*(each.finished for each in short))) < cases:
            whole = f"shard {shard:.0f} of {count:.0f}" if count > 1 else "its run"
            for each in short:
                found = f"{len(each.finished)} of the {each.cases} cases of {whole}"
                yield f"{each.path} is incomplete: it has {found}"


def missing_shards(reports: Sequence[tuple[str, pd.DataFrame]]) -> Iterator[str]:
    """A sentence for each run of which no report has some shard."""
    rows = pd.concat(each.assign(path=path) for path, each in reports)
    for _, run in rows[rows.run != ""].groupby(["run", "shards"]):
        count, present = int(run.shards.iloc[0]), set(run.shard)
        numbers = range(1, min(count, len(present) + _MOST_SHARDS_NAMED) + 1)
        if absent := [str(each) for each in numbers if each not in present]:
            names = ", ".join(absent) + " and more" * (len(absent) + len(present) < count)
            subject = (
                f"shards {names} of {count} are" if absent[1:] else f"shard {names} of {count} is"
            )
            yield f"{subject} missing from the run of {run.path.iloc[0]}"
