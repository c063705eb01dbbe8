"""What a stopped run has left in its reports, for the run that continues it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchpy.errors import InputError
from benchpy.reports import completeness, stored
from benchpy.reports.files import ReportFile
from benchpy.reports.records import CaseRecords, Record
from benchpy.reports.stored.cells import frame_of, record_of
from benchpy.results import libraries
from benchpy.results.result import Result, Target, Timing, Verdict
from benchpy.syntax.case import Case
from benchpy.syntax.extent import Extent

# Of a CSV report, and of one in JSON Lines.
_BEGINNINGS = (b"problem,", b'{"problem"')


def finished_cases(file: ReportFile, extent: Extent, loaded: Iterable[str]) -> CaseRecords:
    """Raises InputError unless the file is empty or of this run, with the libraries `loaded`."""
    if not file.is_regular:
        raise file.error("only a regular file can be continued")
    try:
        text = stored.text_of(file.path, whole_lines=True)
        lines = stored.lines_of(text)
        rows = frame_of(lines)
    except InputError as error:
        raise file.error(f"cannot continue it: {error}") from None
    if not lines:
        torn = b"" if text.strip() else file.path.read_bytes().strip()
        if not any(each.startswith(torn[: len(each)]) for each in _BEGINNINGS):
            raise file.error("cannot continue it: it is no report")
        return {}
    # A last row that lost its end may lack these columns.
    placed = rows[rows.run != ""]
    if placed.empty or (placed.run != extent.run).any():
        raise file.error(
            "this is the report of another run, so it cannot be continued; "
            "repeat that run's problems and options, or name another file"
        )
    if ((placed.shard != extent.shard) | (placed.shards != extent.shards)).any():
        shard = f"{placed.shard.iloc[0]:.0f}/{placed.shards.iloc[0]:.0f}"
        raise file.error(f"this is the report of another run, with --shard={shard}")
    before, now = libraries.checksums(rows.libraries), libraries.checksums(loaded)
    for path in (each for each in now if before.get(each, now[each]) != now[each]):
        raise file.error(f"this is the report of another run: {path} has changed since")
    found = defaultdict(list)
    for line, case, is_finished in zip(
        lines, rows["case"], completeness.is_finished(rows), strict=True
    ):
        if is_finished:
            found[int(case)].append(record_of(line))
    return dict(found)


def results_of(case: Case, records: Sequence[Record], targets: Sequence[Target]) -> list[Result]:
    """As much of the results as their rows tell."""
    return [_result(case, each, targets) for each in records]


def _result(case: Case, cells: Mapping[str, Any], targets: Sequence[Target]) -> Result:
    target = max(
        targets,
        key=lambda t: [getattr(t, n) == cells.get(n) for n in ("backend", "isa", "threads")],
    )
    verdict = Verdict(
        cells["status"].upper(),
        cells.get("reason", ""),
        cells.get("impl", ""),
        error_ratio=cells.get("error_ratio"),
        setup_ms=cells.get("setup_ms"),
        warnings=list(filter(None, cells.get("warning", "").split("; "))),
        resolution=cells.get("resolution"),
    )
    timing = None
    if least := cells["time_min_ms"]:
        median = cells.get("time_median_ms") or least
        spread, samples = cells.get("time_spread") or 0, cells.get("samples") or 1
        timing = Timing(least, median, median, median, spread, samples)
    return Result(
        case,
        target,
        verdict,
        timing,
        device=cells.get("cpu", ""),
        baseline_ms=cells.get("baseline_ms"),
        libraries=cells.get("libraries", ""),
    )
