"""The reports of a run: each case is on disk as soon as it is done."""

from collections.abc import Iterable, Mapping, Sequence

from benchpy.reports import junit, text
from benchpy.reports.files import ReportFile
from benchpy.reports.records import Record, RecordFiles
from benchpy.results import result as statuses
from benchpy.results.result import Result
from benchpy.results.row import COLUMNS, Row
from benchpy.results.tally import Tally
from benchpy.syntax.settings import RunOptions


class RunFiles:
    def __init__(
        self,
        files: Mapping[str, ReportFile],
        options: RunOptions,
        tally: Tally,
        own_columns: Sequence[str],
    ) -> None:
        self._options, self._tally = options, tally
        wanted = options.csv or options.json
        # Programs may read columns by position, so later additions follow a command's own.
        split = COLUMNS.index("format") + 1
        self._columns = [*COLUMNS[:split], *own_columns, *COLUMNS[split:]]
        self._records = RecordFiles(files, self._columns) if wanted else None
        self._junit = junit.JUnitReport(files["junit"]) if options.junit else None

    def add_rows(self, rows: Iterable[Row], own_cells: Record) -> None:
        if self._records:
            empty = dict.fromkeys(self._columns)
            self._records.add([{**empty, **vars(each), **own_cells} for each in rows])

    def add(self, results: list[Result], own_cells: Record) -> None:
        self.add_rows((Row.of(each, self._options) for each in results), own_cells)
        if self._junit:
            self._junit.add(map(self._test_case, results))

    def finish(self) -> None:
        if self._junit:
            self._junit.finish(self._tally.failure_reason(strict=False))

    def _test_case(self, result: Result) -> junit.TestCase:
        status, mark = result.verdict.status, ""
        if status in statuses.rejected(self._options.strict):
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
