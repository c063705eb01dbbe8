"""benchpy from Python: `run`, `cases` and `check`."""

import atexit
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from types import ModuleType
from typing import TYPE_CHECKING, overload
from unittest import SkipTest

from benchpy.app.session import Session
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, Unsupported
from benchpy.harness.runner import Runner
from benchpy.reports import text
from benchpy.reports.known_failures import KnownFailures
from benchpy.results.result import MISTRUSTED, SKIPPED, UNPROVED, Result, rejected
from benchpy.results.row import Row, frame_of
from benchpy.syntax.job import Job

if TYPE_CHECKING:
    import pandas

Words = str | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Results(Sequence[Row]):
    """One row per case and back end. `ok` is whether the command would exit with 0."""

    ok: bool
    rows: tuple[Row, ...] = field(repr=False)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...
    def __getitem__(self, index: int | slice) -> Row | Sequence[Row]:
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def __bool__(self) -> bool:
        """So that `assert benchpy.run(...)` cannot pass a failed run."""
        return self.ok

    def to_frame(self) -> "pandas.DataFrame":
        return frame_of(self.rows)


def run(args: Words) -> Results:
    """Run the words of a command line, printing nothing. Bad input raises InputError."""
    rows: list[Row] = []
    with Session(Job(_words(args))) as session:
        for case in session.job.cases():
            rows += session.rows_of(session.run(case))
    return Results(session.is_ok, tuple(rows))


def cases(args: Words) -> list[Problem]:
    """The problems that the words name. `str` of one gives its words back."""
    return [case.problem for case in Job(_words(args)).cases()]


def check(
    problem: Problem | Words,
    backend: str | os.PathLike[str] | ModuleType = "native",
    options: Words = (),
) -> None:
    """Raise AssertionError with the mismatch report unless the back end gets the problem right.

    `options` are further words, such as "--fill=all". If the back end runs nothing, this raises
    `Unsupported`, which pytest and unittest take for a skip. If all that it runs is mistrusted,
    that is an AssertionError too.
    """
    __tracebackhide__ = True
    words = (
        [*problem.setup_words, *problem.words()]
        if isinstance(problem, Problem)
        else _words(problem)
    )
    job = Job([f"--backend={_backend_name(backend)}", *_words(options), *words], mode="C")
    known = KnownFailures(job.options.known_failures, job.options.strict, job.options.ops)
    results = [known.marked(each, job.options.backend) for each in _kept.results(job)]
    failing = rejected(job.options.strict)
    if all(each.verdict.status in UNPROVED for each in results):
        failing += (MISTRUSTED,)
    unexpected = (each for each in results if not each.is_known_failure)
    if reports := [_report(each) for each in unexpected if each.verdict.status in failing]:
        raise AssertionError("\n".join(reports))
    if all(each.verdict.status == SKIPPED for each in results):
        raise _Skipped(results[0].verdict.reason if results else "no case was executed")


class _Skipped(Unsupported, SkipTest):
    pass


class _KeptRunners:
    """Starting a worker takes a second, and a test suite checks hundreds of problems."""

    _MOST = 4

    def __init__(self) -> None:
        self._runners: dict[object, Runner] = {}
        self._lock = Lock()
        atexit.register(self._close_all_but, 0)

    def results(self, job: Job) -> list[Result]:
        # A forked process needs workers of its own.
        key = job.options, frozenset(job.engines), Path.cwd(), os.getpid()
        with self._lock:
            if (runner := self._runners.pop(key, None)) and runner.is_stale():
                runner.__exit__()
                runner = None
            runner = runner or Runner(job.options, False, job.engines).__enter__()
            try:
                results = [result for case in job.cases() for result in runner.run(case)]
                runner.is_stale()  # This records the files that the cases have loaded.
            except BaseException:  # Its worker may still owe an answer.
                runner.__exit__()
                raise
            self._runners[key] = runner
            self._close_all_but(self._MOST)
        return results

    def _close_all_but(self, count: int) -> None:
        while len(self._runners) > count:
            self._runners.pop(next(iter(self._runners))).__exit__()


_kept = _KeptRunners()


def _words(args: Words) -> list[str]:
    try:
        return shlex.split(args) if isinstance(args, str) else [os.fspath(each) for each in args]
    except ValueError as error:
        raise InputError(f"the words cannot be split as a shell would: {error}") from error


def _backend_name(backend: object) -> str:
    name = backend.__file__ if isinstance(backend, ModuleType) else backend
    if not isinstance(name, str | os.PathLike):
        raise TypeError(
            "kernels run in a worker process, so a back end is a name, a FILE.py or a module, "
            f"not a {type(backend).__name__}"
        )
    return os.fspath(name)


def _report(result: Result) -> str:
    causes = "".join(f" ({each})" for each in text.causes(result))
    return "\n".join([f"{result.verdict.status}{causes}: {result.command}", *text.notes(result)])
