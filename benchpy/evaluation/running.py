"""Runs each solution in a worker of its own, in turns with its problem's reference."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

from benchpy.backends import BASELINE
from benchpy.backends.solution import SOURCES
from benchpy.drivers.foreign import records
from benchpy.drivers.foreign.problem import ForeignProblem
from benchpy.errors import InputError, quoted, suggestion
from benchpy.evaluation.command import Command
from benchpy.evaluation.matching import matched
from benchpy.harness.runner import Runner
from benchpy.results.result import PASSED, SKIPPED, Result, Target
from benchpy.syntax.case import Case
from benchpy.syntax.job import read_options

_SPEEDUPS = (0, 1, 2)


class _SolutionResult(Result):
    @property
    def words(self) -> list[str]:
        first, *rest = self.case.words
        return [first, *self.target.words, *self.case.mode_words, *rest, self.target.backend]


class Evaluation:
    """Reads every file first, and raises InputError for any mistake."""

    def __init__(self, words: Sequence[str]) -> None:
        self._command = command = Command.read(words)
        if not command.paths:
            raise InputError("eval needs a problem and its solutions, as files or folders")
        self.options, self._settings = read_options(command.others, refused=("backend", "ops"))
        self.matched = matched(command.paths[0], command.paths[1:])
        self._files = [command.file(path) for path in self.matched.solutions]
        known = {name for file in self._files for name in file.sizes}
        for name in command.sizes.keys() - known:
            raise InputError(
                f"--set: no problem has a size {quoted(name)}{suggestion(name, known)}"
            )
        self.solutions = [each for found in self.matched.solutions.values() for each in found]
        # For each solution, its status and its speedup on each workload.
        self._outcomes: dict[str, list[tuple[str, float | None]]] = defaultdict(list)

    @property
    def targets(self) -> list[Target]:
        with Runner(
            replace(self.options, backend=tuple(self.solutions)), only_lists=True
        ) as runner:
            return runner.targets

    @property
    def input_files(self) -> list[str]:
        return [*self.matched.solutions, *self.solutions, *filter(None, [self._command.workloads])]

    def results(self, begin: Callable[[Case], None]) -> Iterator[Result]:
        done = number = 0
        part, parts = self.options.shard
        pattern = self._settings.selection.match
        for file in self._files:
            problems = self._command.problems(file)
            for solution in self.matched.solutions[file.path]:
                cases = []
                for count, problem in enumerate(problems, 1):
                    progress = (done + count / len(problems)) / len(self.solutions)
                    case = Case(number, problem, self._settings, progress)
                    if re.search(pattern, " ".join([*case.mode_words, *case.words, solution])):
                        cases += [case] * (done % parts == part - 1)
                        number += 1
                done += 1
                yield from self._run(solution, cases, begin)

    def scores(self) -> Iterator[str]:
        """KernelBench's fast_p: the share of solutions that are right and over p times as fast."""
        means = []
        for outcomes in self._outcomes.values():
            if {status for status, _ in outcomes} == {PASSED}:
                speedups = [each for _, each in outcomes if each]
                means.append(geometric_mean(speedups) if speedups else 0)
        total, is_timed = len(self._outcomes), self._settings.measurement.times
        for p in _SPEEDUPS[: None if is_timed else 1] if total else ():
            count = sum(each > p or not p for each in means)
            yield f"fast_{p}: {count / total:.3f} ({count} of {total})"

    def _run(
        self, solution: str, cases: list[Case], begin: Callable[[Case], None]
    ) -> Iterator[Result]:
        engines = {self._settings.globals.engine}
        with ExitStack() as stack:
            names = [f"{BASELINE}@{stack.enter_context(_unpacked(solution))}"]
            names += [BASELINE] * self._settings.measurement.times
            options = replace(self.options, backend=tuple(names))
            runner = Runner(options, only_lists=True)
            if not all(map(runner.verdict_without_running, cases)):
                runner = Runner(options, engines=engines)
            stack.enter_context(runner)
            for case in cases * self._settings.globals.repeats_per_prb:
                begin(case)
                results = runner.run(case)
                for first in range(0, len(results), len(names)):
                    found = self._result(solution, *results[first : first + len(names)])
                    self._outcomes[solution].append((found.verdict.status, found.speedup))
                    yield found

    def _result(self, solution: str, own: Result, baseline: Result | None = None) -> Result:
        problem, verdict, most = own.case.problem, own.verdict, self._command.most_elements
        assert isinstance(problem, ForeignProblem)
        warnings = problem.warnings() if verdict.status != SKIPPED else []
        if most and verdict.status != SKIPPED:
            largest = max((x for name, x in problem.input_counts().items() if name), default=0)
            warnings += [f"it shrinks no further than {largest} elements"] * (largest > most)
        if own.timing and baseline and not baseline.timing:
            warnings.append(f"the reference was not timed: {baseline.verdict.reason}")
        words = tuple(each for each in own.target.words if not each.startswith("--backend="))
        return _SolutionResult(
            own.case,
            own.target._replace(backend=solution, words=words),
            replace(verdict, warnings=[*warnings, *verdict.warnings]),
            own.timing,
            own.elapsed_ms,
            own.device,
            baseline_ms=baseline.timing.minimum if baseline and baseline.timing else None,
        )


@contextmanager
def _unpacked(solution: str) -> Iterator[str]:
    """The path from which a worker loads a solution. A worker could not clean up after itself."""
    if solution.lower().endswith(".py"):
        yield solution
        return
    with TemporaryDirectory(prefix="benchpy-") as folder:
        found = records.converted(records.read_json(solution), records.Solution, solution)
        for source in found.sources:
            path = Path(folder, SOURCES, source.path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source.content, encoding="utf-8")
        yield str(shutil.copyfile(solution, Path(folder, "solution.json")))
