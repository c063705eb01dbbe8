"""Merges shards and runs into one table. A series is the rows that share a colour in a plot."""

from collections.abc import Callable, Sequence
from math import nan
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd

from benchpy.reports import figures
from benchpy.results.result import FAILED, SKIPPED

_SETTINGS: dict[str, Callable[[Any], str]] = {"threads": figures.threads, "isa": str, "cpu": str}


def merged(reports: Sequence[tuple[str, pd.DataFrame]]) -> pd.DataFrame:
    numbered = (rows.assign(file=number) for number, (_, rows) in enumerate(reports))
    rows = pd.concat(numbered, ignore_index=True)
    names = rows.file.map(dict(enumerate(Path(path).name for path, _ in reports)))
    series = rows.backend.where(rows.backend != "", names)
    for column, form in _SETTINGS.items():
        if len(set(rows[column]) - {""}) > 1:
            series = series + (", " + rows[column].map(form)).where(rows[column] != "", "")
    # Shards hold different problems, so a problem that a later file repeats starts another run.
    run = rows.groupby([series, rows.problem]).file.rank("dense").astype(int)
    is_repeated = run.groupby(series).transform("max") > 1
    return rows.assign(
        series=series + run.map(", run {}".format).where(is_repeated, ""),
        driver=rows.problem.str.partition(" ")[0],
        gflops=rows.ops / rows.time_min_ms / 1e6,
        gbps=rows.bytes / rows.time_min_ms / 1e6,
    )


def fastest(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the fastest timed row of each problem and series, in the order of the reports."""
    timed = rows[rows.time_min_ms.notna() & (rows.status != FAILED)]
    return timed.sort_values("time_min_ms").drop_duplicates(["problem", "series"]).sort_index()


def gaps(rows: pd.DataFrame) -> dict[tuple[str, str], str]:
    """Say for each problem and series why a plot may have no bar for it."""
    untimed = rows[rows.time_min_ms.isna() | (rows.status == FAILED)]
    words = untimed.status.where(untimed.status.isin([FAILED, SKIPPED]), "not timed")
    return dict(zip(zip(untimed.problem, untimed.series, strict=True), words, strict=True))


def ratios(timed: pd.DataFrame) -> pd.DataFrame:
    """Add the column `ratio`: a row's speed over that of the first series, the `baseline`."""
    first = next(iter(timed.series), "")
    times = timed[timed.series == first].set_index("problem").time_min_ms
    others = timed[(timed.series != first) & timed.problem.isin(times.index)]
    return others.assign(baseline=first, ratio=others.problem.map(times) / others.time_min_ms)


def means(ratios: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"series": series, "baseline": baseline, "driver": driver, "cases": len(cases)}
        | {"mean": geometric_mean(cases.ratio), "low": cases.ratio.min(), "high": cases.ratio.max()}
        for (series, baseline, driver), cases in ratios.groupby(
            ["series", "baseline", "driver"], sort=False
        )
    ]


def kinds(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """For the rows of a replay: each driver's calls and recorded time, and each series' time.

    The last is their total. A series that did not time every problem of a kind has no time for it.
    """
    replayed = rows[rows.calls.notna()]
    timed = fastest(replayed)

    def summary(kind: str, part: pd.DataFrame) -> dict[str, Any]:
        problems = part.drop_duplicates("problem")
        own = timed[timed.problem.isin(problems.problem)]
        totals = (own.time_min_ms * own.calls).groupby(own.series).agg(["sum", "count"])
        times = totals["sum"].where(totals["count"] == len(problems))
        return {
            "kind": kind,
            "calls": int(problems.calls.sum()),
            "logged_ms": problems.logged_ms.sum() or nan,
            "share": problems.share.sum(min_count=1),
            "times": {each: times.get(each, nan) for each in replayed.series.unique()},
        }

    found = [summary(str(kind), part) for kind, part in replayed.groupby("driver", sort=False)]
    return [*found, summary("total", replayed)] if found else []


def machines(rows: pd.DataFrame) -> list[str]:
    known = rows[rows.cpu != ""].drop_duplicates(list(_SETTINGS))
    return [
        f"{each.cpu}, {each.isa}, {figures.threads(str(each.threads))}"
        for each in known.itertuples()
    ]
