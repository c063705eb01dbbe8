"""Runs each solution in a worker of its own, in turns with its problem's reference."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain, count, cycle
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
from benchpy.syntax.extent import Extent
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

    @property
    def start(self) -> int:
        return self._settings.globals.start

    def extent(self) -> Extent:
        work, sizes = [], Counter[int]()
        for shard, solution, cases in self._solution_cases():
            work += [(solution, case.mode_words, case.key) for case in cases]
            sizes[shard] += len(cases)
        return Extent.of(self.options, work, sizes)

    def results(
        self, begin: Callable[[Case], None], earlier: Callable[[Case], list[Result]]
    ) -> Iterator[list[Result]]:
        """Those of each case. `earlier` gives the results of one that need not run again."""
        for shard, solution, cases in self._solution_cases():
            if shard != self.options.shard[0]:
                continue
            finished = list(filter(None, map(earlier, cases)))
            waiting = [case for case in cases if not earlier(case)]
            for results in chain(finished, self._run(solution, waiting, begin)):
                self._outcomes[solution] += [(r.verdict.status, r.speedup) for r in results]
                yield results

    def scores(self) -> Iterator[str]:
        """KernelBench's fast_p: the share of solutions that are right and over p times as fast."""
        means = []
        for outcomes in self._outcomes.values():
            if {status for status, _ in outcomes} == {PASSED}:
                speedups = [each for _, each in outcomes if each]
                means.append(geometric_mean(speedups) if speedups else 0)
        total, is_timed = len(self._outcomes), self._settings.measurement.times
        for p in _SPEEDUPS[: None if is_timed else 1] if total else ():
            fast = sum(each > p or not p for each in means)
            yield f"fast_{p}: {fast / total:.3f} ({fast} of {total})"

    def _solution_cases(self) -> Iterator[tuple[int, str, list[Case]]]:
        """Each solution that `--match` keeps, after its shard and before its cases."""
        done, numbers, shards = 0, count(), cycle(range(1, self.options.shard[1] + 1))
        repeats = self._settings.globals.repeats_per_prb
        for path, problems in self._problems.items():
            for solution in self.matched.solutions[path]:
                cases = []
                for place, problem in enumerate(problems, 1):
                    progress = (done + place / len(problems)) / len(self.solutions)
                    case = Case(0, problem, self._settings, progress)
                    if case.matches(solution):
                        cases += [replace(case, number=next(numbers)) for _ in range(repeats)]
                done += 1
                if cases:
                    yield next(shards), solution, cases

    @cached_property
    def _problems(self) -> dict[str, list[ForeignProblem]]:
        return {file.path: self._command.problems(file) for file in self._files}

    def _run(
        self, solution: str, cases: list[Case], begin: Callable[[Case], None]
    ) -> Iterator[list[Result]]:
        engines = {self._settings.globals.engine}
        with ExitStack() as stack:
            names = [f"{BASELINE}@{stack.enter_context(_unpacked(solution))}"]
            names += [BASELINE] * self._settings.measurement.times
            options = replace(self.options, backend=tuple(names))
            runner = Runner(options, only_lists=True)
            if not all(map(runner.verdict_without_running, cases)):
                runner = Runner(options, engines=engines)
            stack.enter_context(runner)
            for case in cases:
                begin(case)
                results = runner.run(case)
                starts = range(0, len(results), len(names))
                yield [self._result(solution, *results[n : n + len(names)]) for n in starts]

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
            libraries=own.libraries,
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
