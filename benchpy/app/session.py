"""A run from start to end: its workers, its totals and its report files."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import Self

from benchpy.harness.runner import Runner
from benchpy.reports.files import report_files
from benchpy.reports.records import Cell
from benchpy.reports.run_files import RunFiles
from benchpy.results.result import FAILED, Result
from benchpy.results.row import Row
from benchpy.results.tally import Tally
from benchpy.syntax.job import Job


class Session:
    """A context manager. Entering it raises InputError for what cannot be loaded or written."""

    def __init__(self, job: Job, own_columns: Sequence[str] = ()) -> None:
        """A command may add columns to the reports."""
        self.job, self._own_columns = job, own_columns
        self.runner = Runner(job.options, job.only_lists, job.engines)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.runner)
            self.tally = Tally(self.runner.targets)
            # Opened last, so that a mistake elsewhere leaves an existing report as it is.
            options = self.job.options
            files = stack.enter_context(report_files(options.reports, self.job.input_files()))
            self._files = RunFiles(files, options, self.tally, self._own_columns)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._stack:
            if not error_type:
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
        return self.tally.failure_reason(self.job.options.strict)

    @property
    def is_ok(self) -> bool:
        return not self.failure_reason() and not self.tally.counts[FAILED]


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
