"""The totals of a run, and whether it went well."""

from collections import Counter, defaultdict
from statistics import geometric_mean
from time import perf_counter
from typing import NamedTuple

from benchpy.results import result as statuses
from benchpy.results.result import Result, Target
from benchpy.syntax.settings import Globals

MOST_FAILURES_KEPT = 10
FASTEST = "the fastest of the others"


class Ratio(NamedTuple):
    """The rival's minimum time over the baseline's: above 1, the baseline is faster."""

    value: float
    problem: str
    # In a ratio to the fastest of several rivals, which one that was.
    rival: Target | None = None

    @property
    def text(self) -> str:
        return f"{self.problem} ({self.rival.backend})" if self.rival else self.problem


class Tally:
    def __init__(self, targets: list[Target], each_must_pass: bool = True) -> None:
        """Unless `each_must_pass` some case, it is enough that one back end does."""
        self._each_must_pass = each_must_pass
        self.counts: Counter[str] = Counter()
        # Those of `counts` that --known-failures excuses, and the listed cases that have passed.
        self.known: Counter[str] = Counter()
        self.now_passing: list[Result] = []
        self.impls: Counter[str] = Counter()
        self.phases: dict[str, float] = defaultdict(float)
        self.failures: list[Result] = []
        # By the baseline and its rival. No rival stands for the fastest one on each case.
        self.ratios: dict[tuple[Target, Target | None], list[Ratio]] = defaultdict(list)
        self.settings = Globals()
        self.has_perf_lines = False
        self.minimum_ms = self.mean_ms = 0.0
        self.targets = targets
        self._statuses: dict[str, set[str]] = {each.backend: set() for each in targets}
        self._start = perf_counter()

    def add(self, results: list[Result]) -> None:
        for result in results:
            verdict, (measurement, self.settings, _) = result.verdict, result.case.settings
            self.counts[verdict.status] += 1
            self.known[verdict.status] += result.is_known_failure
            self.now_passing += [result] * (statuses.NOW_PASSES in verdict.warnings)
            self._statuses[result.target.backend].add(verdict.status)
            self.has_perf_lines |= measurement.prints_perf
            if verdict.impl:
                self.impls[verdict.impl] += 1
            for phase, seconds in verdict.phases.items():
                self.phases[phase] += seconds
            is_new_failure = verdict.status == statuses.FAILED and not result.is_known_failure
            if is_new_failure and len(self.failures) < MOST_FAILURES_KEPT:
                self.failures.append(result)
            if result.timing:
                self.minimum_ms += result.timing.minimum
                self.mean_ms += result.timing.mean
                self._add_ratio(result, results)
        if len({each.backend for each in self.targets}) > 2:
            self._add_ratios_to_fastest(results)

    @property
    def seconds(self) -> float:
        return perf_counter() - self._start

    @property
    def passed(self) -> int:
        passes = (statuses.PASSED, statuses.EXECUTED, statuses.INITIALIZED)
        return sum(self.counts[status] for status in passes)

    def unexpected(self, *kinds: str) -> int:
        """How many results have one of these statuses, and are no known failures."""
        return sum(self.counts[each] - self.known[each] for each in kinds)

    def failure_reason(self, strict: bool) -> str:
        """Why the run fails although no case did, if so."""
        if strict and self.unexpected(*statuses.UNPROVED):
            return "--strict: a case was skipped or mistrusted"
        if self.counts.total() == self.counts[statuses.SKIPPED]:
            return "no case was executed"
        together = {"the solutions": set[str]().union(*self._statuses.values())}
        for backend, found in (self._statuses if self._each_must_pass else together).items():
            if found.issubset(statuses.UNPROVED):
                words = " or ".join(sorted(found)).lower()
                return f"{backend} passed no case: each was {words}"
        return ""

    def comparisons(self) -> list[tuple[Target, Target | None, list[Ratio]]]:
        """The ratios to each rival, and last those to the fastest."""
        found = [(*sides, ratios) for sides, ratios in self.ratios.items()]
        return sorted(found, key=lambda each: each[1] is None)

    def label(self, target: Target) -> str:
        """What sets a target apart from the run's others."""
        parts = [target.backend]
        if len({each.threads for each in self.targets}) > 1:
            parts.append(f"threads={target.threads}")
        if len({each.isa for each in self.targets}) > 1:
            parts.append(target.isa)
        return " ".join(parts)

    def _add_ratio(self, rival: Result, results: list[Result]) -> None:
        """The baseline is the first back end at the same settings, or a sweep's first step."""
        if any(each.backend != rival.target.backend for each in self.targets):
            place = rival.target.threads, rival.target.isa
            results = [each for each in results if (each.target.threads, each.target.isa) == place]
        baseline = results[0]
        if baseline is not rival and baseline.timing and rival.timing:
            ratio = Ratio(rival.timing.minimum / baseline.timing.minimum, rival.case.key)
            self.ratios[baseline.target, rival.target].append(ratio)

    def _add_ratios_to_fastest(self, results: list[Result]) -> None:
        for baseline in results:
            if baseline.target.backend != self.targets[0].backend or not baseline.timing:
                continue
            place = baseline.target.threads, baseline.target.isa
            times = {
                each.target: each.timing.minimum
                for each in results
                if each is not baseline
                and each.timing
                and (each.target.threads, each.target.isa) == place
            }
            if times:
                fastest = min(times, key=times.__getitem__)
                ratio = Ratio(times[fastest] / baseline.timing.minimum, baseline.case.key, fastest)
                self.ratios[baseline.target, None].append(ratio)


def overall(ratios: list[Ratio]) -> str:
    values = [ratio.value for ratio in ratios]
    return f"geomean:{geometric_mean(values):.3f} worst:{min(values):.3f} cases:{len(values)}"
