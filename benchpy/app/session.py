"""A run from start to end: its workers, its totals and its report files."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import Any, Protocol, Self

from benchpy.errors import InputError
from benchpy.harness.runner import Runner
from benchpy.reports import Display
from benchpy.reports.files import ReportFile, report_files
from benchpy.reports.known_failures import KnownFailures
from benchpy.reports.records import RECORD_OPTIONS, CaseRecords, Record
from benchpy.reports.run_files import RunFiles
from benchpy.results.result import FAILED, Result
from benchpy.results.row import Row
from benchpy.results.tally import Tally
from benchpy.syntax.case import Case
from benchpy.syntax.extent import Extent
from benchpy.syntax.job import Job
from benchpy.syntax.settings import RunOptions


class Suite(Protocol):
    """A run whose cases are known before it begins, so that it can be stopped and continued."""

    @property
    def start(self) -> int: ...

    def extent(self) -> Extent: ...


class Recording:
    """The totals of a run, and its report files."""

    only_lists = False

    def __init__(
        self,
        options: RunOptions,
        input_files: Sequence[str],
        suite: Suite | None,
        own_columns: Sequence[str] = (),
    ) -> None:
        """A command may add columns to the reports."""
        if options.resume and not suite:
            raise InputError("--resume: this command cannot continue a run")
        if options.resume and not (options.csv or options.json):
            raise InputError("--resume needs the --csv or --json file of the run to continue")
        self._options, self._suite, self._own_columns = options, suite, own_columns
        self._input_files = [*input_files, *filter(None, [options.known_failures])]
        self._known = KnownFailures(options.known_failures, options.strict, options.ops)

    @contextmanager
    def opened(self, tally: Tally, libraries: Sequence[str] = ()) -> Iterator[None]:
        """Raises InputError for a file that cannot be written or continued."""
        options = self._options
        with report_files(options.reports, self._input_files, empties=False) as files:
            records = {option: files[option] for option in RECORD_OPTIONS if option in files}
            self.extent = self._suite.extent() if self._suite and records else None
            finished = {option: self._finished(each, libraries) for option, each in records.items()}
            self.tally, self._backends = tally, {each.backend for each in tally.targets}
            self._files = RunFiles(files, options, tally, self._own_columns, self.extent, finished)
            yield
            self._files.finish()

    @property
    def finished_cases(self) -> int:
        """How many the run that this one continues has finished."""
        return len(self._files.finished)

    def earlier_results(self, case: Case) -> list[Result]:
        """Empty unless the run that this one continues has finished the case."""
        if not (records := self._files.finished.get(case.number)):
            return []
        from benchpy.reports.resuming import results_of

        return results_of(case, records, self.tally.targets)

    def record(
        self, results: list[Result], own_cells: Callable[[Result], Record] = lambda _: {}
    ) -> list[Result]:
        """Take the results of one case, and return them with the known failures marked."""
        results = [self._known.marked(each, self._backends) for each in results]
        with interrupt_deferred():
            self.tally.add(results)
            self._files.add(results, own_cells)
        return results

    def rows_of(self, results: list[Result]) -> list[Row]:
        return self._files.rows_of(results)

    def is_new(self, case: Case) -> bool:
        return case.number not in self._files.finished

    def record_rows(self, rows: list[Row]) -> None:
        """Rows that sum up others, and so count as no test."""
        with interrupt_deferred():
            self._files.add_rows(rows)

    def failure_reason(self) -> str:
        return self.tally.failure_reason(self._options.strict)

    @property
    def is_ok(self) -> bool:
        return not self.failure_reason() and not self.tally.unexpected(FAILED)

    def _finished(self, file: ReportFile, libraries: Sequence[str]) -> CaseRecords:
        """`--resume` keeps every finished case, and `--start` those before it."""
        resumes, start = self._options.resume, self._suite.start if self._suite else 0
        if not self.extent or not (resumes or (start and file.is_regular)):
            return {}
        from benchpy.reports.resuming import finished_cases  # pandas is slow to import.

        found = finished_cases(file, self.extent, libraries)
        return {case: rows for case, rows in found.items() if resumes or case < start}


class Session(Recording):
    """A context manager. Entering it raises InputError for what cannot be loaded or written."""

    def __init__(self, job: Job, own_columns: Sequence[str] = (), is_suite: bool = True) -> None:
        """Unless it `is_suite`, the command runs other cases than the job's, or all at once."""
        super().__init__(job.options, job.input_files(), job if is_suite else None, own_columns)
        self.job, self.only_lists = job, job.only_lists
        self.runner = Runner(job.options, job.only_lists, job.engines)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.runner)
            # Opened last, so that a mistake elsewhere leaves an existing report as it is.
            stack.enter_context(self.opened(Tally(self.runner.targets), self.runner.libraries()))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def run(
        self,
        case: Case,
        display: Display | None = None,
        own_cells: Callable[[Result], Record] = lambda _: {},
    ) -> list[Result]:
        """Run, record and show a case. One that is already finished only counts."""
        if earlier := self.earlier_results(case):
            return self.record(earlier)
        if display:
            display.begin(case)
        results = self.record(self.runner.run(case), own_cells)
        if display:
            display.add(results)
        return results


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Ctrl-C must not cut a finished row in two."""
    if current_thread() is not main_thread():  # Only that one gets signals.
        yield
        return
    caught = []
    previous = signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if caught:
        raise KeyboardInterrupt
