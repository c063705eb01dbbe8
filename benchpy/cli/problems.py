"""The main job: run the problems of a command line and report them."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import click

from benchpy.harness.result import FAILED, Result
from benchpy.harness.runner import Runner
from benchpy.reports import Display
from benchpy.reports.csv_file import csv_report
from benchpy.reports.tally import Tally
from benchpy.reports.text import TextDisplay
from benchpy.syntax.job import Job


def run_problems(words: Sequence[str]) -> int:
    """Return the exit status."""
    job = Job(words)
    with ExitStack() as stack:
        runner = stack.enter_context(Runner(job.options, job.only_lists))
        tally = Tally(runner.targets)
        sinks: list[Callable[[list[Result]], None]] = [tally.add]
        # Opened last, so that a mistake elsewhere leaves an existing report as it is.
        if job.options.csv:
            sinks.append(stack.enter_context(csv_report(job.options, job.input_files())))
        display = _display(job, runner, tally)
        stack.callback(display.end, tally)
        for case in job.cases():
            display.begin(case)
            results = runner.run(case)
            with _interrupt_deferred():
                for add in sinks:
                    add(results)
            display.add(results)
    if objection := tally.objection(job.options.strict):
        click.echo(f"benchpy: {objection}", err=True)
    return 1 if objection or tally.counts[FAILED] else 0


def _display(job: Job, runner: Runner, tally: Tally) -> Display:
    if job.only_lists or not sys.stdout.isatty():
        return TextDisplay()
    from benchpy.reports.terminal import TerminalDisplay  # rich is slow to import.

    return TerminalDisplay(runner.targets, tally.label)


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C must not cut a finished row in two."""
    caught = []
    previous = signal.signal(signal.SIGINT, lambda *_: caught.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
    if caught:
        raise KeyboardInterrupt
