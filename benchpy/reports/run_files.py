"""The reports of a run: each case is on disk as soon as it is done."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from benchpy.reports import junit, text
from benchpy.reports.files import ReportFile
from benchpy.reports.records import CaseRecords, Record, RecordFiles
from benchpy.results import result as statuses
from benchpy.results.result import Result
from benchpy.results.row import COLUMNS, Row
from benchpy.results.tally import Tally
from benchpy.syntax.extent import Extent
from benchpy.syntax.settings import RunOptions

# So many of a command's own columns follow `format`. Any others come last.
_EARLY_COLUMNS = 2


class RunFiles:
    def __init__(
        self,
        files: Mapping[str, ReportFile],
        options: RunOptions,
        tally: Tally,
        own_columns: Sequence[str],
        extent: Extent | None,
        finished: Mapping[str, CaseRecords],
    ) -> None:
        """`finished` has what each file keeps of a stopped run. Each also gets the other's."""
        self._options, self._tally, self._extent = options, tally, extent
        self.finished = {case: rows for each in finished.values() for case, rows in each.items()}
        cases = {option: {**self.finished, **own} for option, own in finished.items()}
        kept = {k: [row for case in sorted(v) for row in v[case]] for k, v in cases.items()}
        # Programs may read columns by position, so each addition follows all that were released.
        split = COLUMNS.index("format") + 1
        columns = [*COLUMNS[:split], *own_columns[:_EARLY_COLUMNS], *COLUMNS[split:]]
        columns += own_columns[_EARLY_COLUMNS:]
        # A user may have added columns to a report that is continued.
        columns = list(dict.fromkeys(chain(columns, *chain.from_iterable(kept.values()))))
        self._records = RecordFiles(files, columns, kept) if options.csv or options.json else None
        self._junit = junit.JUnitReport(files["junit"]) if options.junit else None

    def add_rows(self, rows: Iterable[Row]) -> None:
        if self._records:
            self._records.add(list(map(vars, rows)))

    def rows_of(self, results: list[Result]) -> list[Row]:
        """For the results of one case."""
        rows = [Row.of(each, self._options) for each in results]
        if not self._extent:
            return rows
        place = {"case": results[0].case.number, "case_rows": len(rows), **self._extent._asdict()}
        return [replace(each, **place) for each in rows]

    def add(self, results: list[Result], own_cells: Callable[[Result], Record]) -> None:
        if self._records and results[0].case.number not in self.finished:
            pairs = zip(self.rows_of(results), map(own_cells, results), strict=True)
            self._records.add([{**vars(row), **cells} for row, cells in pairs])
        if self._junit:
            self._junit.add(map(self._test_case, results))

    def finish(self) -> None:
        if self._junit:
            self._junit.finish(self._tally.failure_reason(strict=False))

    def _test_case(self, result: Result) -> junit.TestCase:
        status, mark = result.verdict.status, ""
        if result.is_known_failure:
            mark = junit.SKIPPED
        elif status in statuses.rejected(self._options.strict):
            mark = junit.FAILURE
        elif status in (statuses.SKIPPED, statuses.LISTED):
            mark = junit.SKIPPED
        return junit.TestCase(
            f"{result.case.problem.driver}.{self._tally.label(result.target)}",
            result.case.key,
            mark,
            "; ".join(text.causes(result)) or status,
            "\n".join([*text.notes(result), text.status_line(result), result.command]),
            result.elapsed_ms / 1000,
        )
