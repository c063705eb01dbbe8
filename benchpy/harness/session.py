"""A run from start to end: its workers, its totals and its report files."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import current_thread, main_thread
from typing import Self

from benchpy.harness.result import FAILED, Result
from benchpy.harness.runner import Runner
from benchpy.reports.csv_file import csv_report
from benchpy.reports.tally import Tally
from benchpy.syntax.job import Job


class Session:
    """A context manager. Entering it raises InputError for what cannot be loaded or written."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.runner = Runner(job.options, job.only_lists, job.engines)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.runner)
            self.tally = Tally(self.runner.targets)
            self._sinks: list[Callable[[list[Result]], None]] = [self.tally.add]
            # Opened last, so that a mistake elsewhere leaves an existing report as it is.
            if self.job.options.csv:
                report = csv_report(self.job.options, self.job.input_files())
                self._sinks.append(stack.enter_context(report))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def record(self, results: list[Result]) -> None:
        with interrupt_deferred():
            for add in self._sinks:
                add(results)

    def objection(self) -> str:
        return self.tally.objection(self.job.options.strict)

    @property
    def is_ok(self) -> bool:
        return not self.objection() and not self.tally.counts[FAILED]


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
