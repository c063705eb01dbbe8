"""A run from start to end: its workers, its totals and its report files."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import Any, Self

from benchpy.harness.runner import Runner
from benchpy.reports.files import report_files
from benchpy.reports.records import Cell
from benchpy.reports.run_files import RunFiles
from benchpy.results.result import FAILED, Result
from benchpy.results.row import Row
from benchpy.results.tally import Tally
from benchpy.syntax.job import Job
from benchpy.syntax.settings import RunOptions


class Recording:
    """The totals of a run, and its report files."""

    only_lists = False

    def __init__(
        self, options: RunOptions, input_files: Sequence[str], own_columns: Sequence[str] = ()
    ) -> None:
        """A command may add columns to the reports."""
        self._options, self._input_files, self._own_columns = options, input_files, own_columns

    @contextmanager
    def opened(self, tally: Tally) -> Iterator[None]:
        """Raises InputError for a file that cannot be written."""
        with report_files(self._options.reports, self._input_files) as files:
            self.tally, self._files = (
                tally,
                RunFiles(files, self._options, tally, self._own_columns),
            )
            yield
            self._files.finish()

    def record(self, results: list[Result], **own_cells: Cell) -> None:
        with interrupt_deferred():
            self.tally.add(results)
            self._files.add(results, own_cells)

    def record_rows(self, rows: list[Row]) -> None:
        """Rows that sum up others, and so count as no test."""
        with interrupt_deferred():
            self._files.add_rows(rows, {})

    def failure_reason(self) -> str:
        return self.tally.failure_reason(self._options.strict)

    @property
    def is_ok(self) -> bool:
        return not self.failure_reason() and not self.tally.counts[FAILED]


class Session(Recording):
    """A context manager. Entering it raises InputError for what cannot be loaded or written."""

    def __init__(self, job: Job, own_columns: Sequence[str] = ()) -> None:
        super().__init__(job.options, job.input_files(), own_columns)
        self.job, self.only_lists = job, job.only_lists
        self.runner = Runner(job.options, job.only_lists, job.engines)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.runner)
            # Opened last, so that a mistake elsewhere leaves an existing report as it is.
            stack.enter_context(self.opened(Tally(self.runner.targets)))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)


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
