"""`benchpy gate` and `benchpy compare`."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import click

from benchpy.app.session import interrupt_deferred
from benchpy.regression.gate import Gate
from benchpy.reports import text, wrapping
from benchpy.reports.comparison import ComparisonFiles, show
from benchpy.reports.files import report_files
from benchpy.results.result import FAILED
from benchpy.syntax.job import Job


def run_gate(
    backends: tuple[str, str],
    words: Sequence[str],
    threshold: float,
    budget: float,
    reports: Mapping[str, str],
) -> int:
    """Return the exit status."""
    job = Job(words)
    gate, is_finished = Gate(backends, job, threshold, budget), False
    paths = {
        option: path or job.options.reports.get(option, "") for option, path in reports.items()
    }
    inputs = [*job.input_files(), job.options.known_failures]
    with ExitStack() as open_files, ExitStack() as checking:
        runner = checking.enter_context(gate.runner())
        # Opened last, so that a mistake elsewhere leaves existing reports as they are.
        files = ComparisonFiles(open_files.enter_context(report_files(paths, inputs)))
        try:
            for result in gate.check(runner):
                _show_progress(f"checking: {result.case.progress:.0%}")
                if result.verdict.status == FAILED:
                    _show_progress("")
                    notes = wrapping.fitted(text.notes(result))
                    click.echo("\n".join([*notes, text.status_line(result)]))
            checking.close()
            gate.time(lambda number, left: _show_progress(f"round {number}: {left} cases are open"))
            is_finished = True
        finally:
            _show_progress("")
            with interrupt_deferred():
                found = gate.comparison()
                files.write(found, is_finished)
    show(found)
    return found.conclusion()[0]


def run_compare(
    paths: tuple[str, str],
    threshold: float,
    noise: float,
    force: bool,
    strict: bool,
    known_failures: str,
    reports: Mapping[str, str],
) -> int:
    """Return the exit status."""
    from benchpy.regression.compare import compare  # pandas is slow to import.

    found = compare(paths, threshold, noise, force, strict, known_failures)
    with report_files(reports, [*paths, known_failures]) as files:
        ComparisonFiles(files).write(found)
    show(found)
    return found.conclusion()[0]


def _show_progress(line: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{line}", nl=False, err=True)
