"""The main job: run the problems of a command line and report them."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from benchpy.app.session import Recording, Session
from benchpy.reports import Display
from benchpy.reports.text import TextDisplay
from benchpy.syntax.job import Job


def run_problems(words: Sequence[str]) -> int:
    """Return the exit status."""
    with Session(Job(words)) as session, showing(session) as display:
        for case in session.job.cases():
            session.run(case, display)
    return exit_status(session)


def exit_status(session: Recording) -> int:
    if failure_reason := session.failure_reason():
        click.echo(f"benchpy: {failure_reason}", err=True)
    return 0 if session.is_ok else 1


@contextmanager
def showing(session: Recording) -> Iterator[Display]:
    if session.extent and (done := session.finished_cases):
        click.echo(f"benchpy: keeping {done} finished cases of {session.extent.cases}", err=True)
    display: Display = TextDisplay()
    if sys.stdout.isatty() and not session.only_lists:
        from benchpy.reports.terminal import TerminalDisplay  # rich is slow to import.

        display = TerminalDisplay(session.tally.targets, session.tally.label)
    try:
        yield display
    finally:
        display.end(session.tally)
