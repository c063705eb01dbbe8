"""`benchpy report`."""

from collections import Counter
from collections.abc import Mapping, Sequence

import click
import pandas as pd

from benchpy.errors import InputError, quoted
from benchpy.reports import completeness, stored
from benchpy.reports.files import report_files
from benchpy.reports.records import Record, RecordFiles
from benchpy.reports.stored.cells import Line, record_of
from benchpy.results.result import BEFORE_START
from benchpy.text import one_line


def report(paths: Sequence[str], outputs: Mapping[str, str]) -> int:
    """Return the exit status."""
    read = {path: stored.read_with_lines(path) for path in paths}
    reports = [(path, rows) for path, (rows, _) in read.items() if len(rows)]
    if not reports:
        raise InputError(f"{quoted(paths[0])}: {stored.NO_CASE}")
    gaps = [*completeness.unfinished(reports), *completeness.missing_shards(reports)]
    # A run with fewer cases than shards leaves empty reports. Its other shards have one case each.
    if not all((rows.cases == 1).all() for _, rows in reports):
        gaps += [f"{path} is incomplete: {stored.NO_CASE}" for path in read if not read[path][1]]
    page = (
        _page([(path, read[path][0]) for path in paths if read[path][1]], gaps)
        if outputs["html"]
        else ""
    )
    records = _merged([line for _, lines in read.values() for line in lines])
    with report_files(outputs, paths) as files:
        if page:
            files["html"].append(page)
        columns = list({name: None for each in records for name in each})
        RecordFiles(files, columns).add(records)
    counts = Counter(str(each["status"]).lower() for each in records)
    click.echo(f"{len(records)} rows: " + ", ".join(f"{n} {s}" for s, n in counts.most_common()))
    for path in (path for path, rows in reports if (rows.run == "").all()):
        click.echo(one_line(f"note: {path} does not say whether its run was complete"))
    for gap in gaps:
        click.echo(one_line(f"benchpy: {gap}"), err=True)
    return 1 if gaps else 0


def _merged(lines: Sequence[Line]) -> list[Record]:
    """A run's rows come in the order of its cases, without those that only `--start` skipped."""
    records = list(map(record_of, lines))
    places = [(each.get("run") or "", each.get("case") or 0) for each in records]
    is_skipped = [each.get("reason") == BEFORE_START for each in records]
    ran = {place for place, skipped in zip(places, is_skipped, strict=True) if not skipped}
    runs = list({run: None for run, _ in places})
    kept = [
        n for n, (run, _) in enumerate(places) if not (run and is_skipped[n] and places[n] in ran)
    ]
    return [
        records[n] for n in sorted(kept, key=lambda n: (runs.index(places[n][0]), places[n][1]))
    ]


def _page(reports: Sequence[tuple[str, pd.DataFrame]], gaps: Sequence[str]) -> str:
    try:
        from benchpy.reports.page import render
    except ModuleNotFoundError as error:
        raise InputError(
            f"--html needs {error.name}, of the plot extra: pip install matplotlib jinja2"
        ) from error
    return render(reports, gaps)
