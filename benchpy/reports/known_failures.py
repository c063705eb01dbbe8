"""`--known-failures`: the cases that may fail without failing a run."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from io import StringIO

from benchpy.errors import InputError, quoted
from benchpy.results.result import KNOWN_FAILURE, NOW_PASSES, PASSED, Result, rejected
from benchpy.syntax.job import Job
from benchpy.text import one_line


class KnownFailures:
    def __init__(self, path: str, strict: bool, ops: Sequence[str] = ()) -> None:
        """Without a path, none is known. Raises InputError if the file cannot be read."""
        self._rejected = rejected(strict)
        # For each problem, the back ends on which it fails. An empty name stands for any.
        self._backends: dict[str, set[str]] = defaultdict(set)
        try:
            for problem, backend in self._read(path, ops) if path else ():
                self._backends[one_line(problem)].add(backend)
        except InputError as error:
            raise InputError(f"--known-failures={quoted(path)}: {error}") from None

    def has(self, problem: str, other_backends: Collection[str] = ()) -> bool:
        """What is known of the other back ends in a run excuses only them."""
        return bool(self._backends.get(one_line(problem), set()).difference(other_backends))

    def marked(self, result: Result, backends: Collection[str]) -> Result:
        """With a warning if it is a known failure, or was one. `backends` are those of its run."""
        status = result.verdict.status
        warnings = [x for x in result.verdict.warnings if x not in (KNOWN_FAILURE, NOW_PASSES)]
        if self._backends and (
            self.has(result.case.key, set(backends) - {result.target.backend})
            or self.has(result.repro)
        ):
            warnings += [KNOWN_FAILURE] * (status in self._rejected)
            warnings += [NOW_PASSES] * (status == PASSED)
        if warnings == result.verdict.warnings:
            return result
        return replace(result, verdict=replace(result.verdict, warnings=warnings))

    def _read(self, path: str, ops: Sequence[str]) -> Iterator[tuple[str, str]]:
        from benchpy.reports import stored  # pandas is slow to import.
        from benchpy.reports.stored.cells import frame_of

        text = stored.text_of(path)
        if stored.is_report(text):
            rows = frame_of(stored.lines_of(text))
            failed = rows[rows.status.isin(self._rejected)]
            yield from zip(failed.problem, failed.backend, strict=True)
            return
        for number, line in enumerate(StringIO(text, newline=None), 1):
            try:
                yield from _cases(line, ops)
            except (InputError, ValueError) as error:
                raise InputError(f"line {number}: {error}") from None


def _cases(line: str, ops: Sequence[str]) -> Iterator[tuple[str, str]]:
    """A line is REPRO text, or a cell of the column `repro` or `problem`."""
    words = line.rpartition("__REPRO:")[2].split()
    if words[:1] == ["benchpy"]:
        words = shlex.split(line)[1:]
    comment = next((n for n, word in enumerate(words) if word.startswith("#")), None)
    if not (words := words[:comment]):
        return
    if words[0] == "eval":
        yield " ".join(words), ""
        return
    words[0] = f"--{words[0].removeprefix('--')}"
    job = Job([*words, *(f"--ops={each}" for each in ops)], source=line)
    is_named = any(word.startswith("--backend=") for word in words)
    for case in job.cases():
        yield from ((case.key, each) for each in (job.options.backend if is_named else [""]))
