"""The gate: check both back ends, then time them against each other in rounds."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from statistics import median
from time import monotonic

from benchpy.errors import InputError
from benchpy.harness.attempt import Attempt
from benchpy.harness.runner import Runner
from benchpy.harness.timing.budget import Budget
from benchpy.regression import statistics
from benchpy.reports import text
from benchpy.reports.known_failures import KnownFailures
from benchpy.results.libraries import sameness_notes
from benchpy.results.outcome import INCONCLUSIVE, Comparison, Outcome, Side, by_status
from benchpy.results.result import DISTURBED, NOW_PASSES, PASSED, Result
from benchpy.results.row import unquoted
from benchpy.syntax.case import Case
from benchpy.syntax.job import Job
from benchpy.syntax.settings import Measurement, RunOptions

# Bursts of noise last seconds, so with turns this short both sides see the same noise.
_TURN_SECONDS = 0.003
_SECONDS_PER_ROUND = 0.06
_WARMING_UP = Budget(0, 1)
# A turn needs no warm-up. Its first call has cold caches, but only its minimum time is used.
_WARM = _WARMING_UP._replace(warms_up=False)


@dataclass
class _PairedCase:
    """One case on both back ends, at one thread count and instruction set."""

    # The baseline's result, then the candidate's.
    results: tuple[Result, Result]
    # The baseline's index among a runner's targets. The candidate's is the next one.
    index: int
    setting: str
    rounds: list[statistics.Round] = field(default_factory=list)


class Gate:
    """Call `check`, then `time`. `comparison` returns the verdicts so far at any moment."""

    def __init__(
        self, backends: tuple[str, str], job: Job, threshold: float, budget: float
    ) -> None:
        if job.options.backend != RunOptions().backend:
            raise InputError("gate takes its two back ends before the --, and no --backend")
        if job.options.resume:
            raise InputError("--resume: a gate cannot be continued")
        self._known = KnownFailures(job.options.known_failures, job.options.strict, job.options.ops)
        job.options = replace(job.options, backend=backends)
        self._job, self._threshold, self._budget = job, threshold, budget
        self._deadline = monotonic() + budget
        self._cases: list[_PairedCase] = []

    def runner(self, reversed_order: bool = False) -> Runner:
        options = self._job.options
        backends = options.backend[::-1] if reversed_order else options.backend
        return Runner(replace(options, backend=backends), engines=self._job.engines)

    def check(self, runner: Runner) -> Iterator[Result]:
        """Check every case, whatever the budget.

        As in a plain run, each case is then timed briefly and its outputs are checked again.
        """
        options = self._job.options
        for case in self._job.cases():
            results = runner.run(_in_mode(case, ""))
            for index in range(0, len(results), 2):
                target = results[index].target
                parts = []
                if len(options.threads) > 1:
                    parts.append(f"threads={target.threads}")
                if len(options.isa) > 1:
                    parts.append(f"isa={target.isa}")
                pair = results[index], results[index + 1]
                self._cases.append(_PairedCase(pair, index, " ".join(parts)))
            yield from results

    def time(self, announce: Callable[[int, int], None]) -> None:
        """Time in rounds, each in new processes, until all cases are settled or time is up."""
        number, longest_start, longest_case = 0, 0.0, 0.0
        while waiting := [each for each in self._cases if self._is_open(each)]:
            if (start := monotonic()) + longest_start + longest_case > self._deadline:
                return
            number += 1
            announce(number, len(waiting))
            # Starting or allocating first may be an advantage, so the sides take turns at it.
            is_swapped = number % 2 == 0
            with self.runner(is_swapped) as runner:
                longest_start = max(longest_start, monotonic() - start)
                for paired in waiting:
                    if (start := monotonic()) + longest_case > self._deadline:
                        return
                    _time_round(paired, runner, is_swapped)
                    longest_case = max(longest_case, monotonic() - start)

    def comparison(self) -> Comparison:
        outcomes = [self._outcome(each) for each in self._cases]
        baseline, candidate = self._job.options.backend
        method = f"paired timing, threshold {self._threshold * 100:g}%"
        unproved = [
            name
            for side, name in enumerate((baseline, candidate))
            if all(each.results[side].verdict.status != PASSED for each in self._cases)
        ]
        found = Comparison(baseline, candidate, method, outcomes, unproved=unproved)
        old, new = ([each.results[side] for each in self._cases] for side in (0, 1))
        found.notes += sameness_notes((r.libraries for r in old), (r.libraries for r in new))
        found.notes += [
            f"{NOW_PASSES}: {each.case.key}"
            for each in new
            if each.verdict.status == PASSED and self._known.has(each.case.key)
        ]
        if found.counts[INCONCLUSIVE]:
            found.notes.append(f"a --budget above {self._budget:g} seconds gives more rounds")
        rounds = [each.rounds for each in self._cases]
        if dropped := sum(len(each) - len(statistics.undisturbed(each)) for each in rounds):
            found.notes.append(f"disturbed rounds that were left out: {dropped}")
        return found

    def _is_open(self, paired: _PairedCase) -> bool:
        if self._by_status(paired):
            return False
        outcome = self._outcome(paired)
        return not statistics.is_settled(outcome.verdict, outcome.rounds or 0)

    def _by_status(self, paired: _PairedCase) -> tuple[str, str] | None:
        baseline, candidate = (
            Side(each.verdict.status, "; ".join(text.causes(each))) for each in paired.results
        )
        is_known = self._known.has(paired.results[1].case.key)
        return by_status(baseline, candidate, self._job.options.strict, is_known)

    def _outcome(self, paired: _PairedCase) -> Outcome:
        candidate = paired.results[1]
        words = [each for each in candidate.words if not each.startswith("--backend=")]
        rounds = statistics.undisturbed(paired.rounds)
        outcome = Outcome(
            problem=candidate.case.key,
            name=unquoted(candidate.case.problem.shape.name),
            setting=paired.setting,
            verdict=INCONCLUSIVE,
            reason="too few rounds"
            if len(rounds) < statistics.FEWEST_ROUNDS
            else _warnings(paired),
            rounds=len(rounds),
            repro=shlex.join(["benchpy", "gate", *self._job.options.backend, "--", *words]),
        )
        if decided := self._by_status(paired):
            return replace(outcome, verdict=decided[0], reason=decided[1], repro=candidate.command)
        if not rounds:
            return outcome
        ratios = [statistics.round_ratio(pairs) for pairs in rounds]
        baseline_ms, candidate_ms = (
            median(min(pair[side] for pair in pairs) for pairs in rounds) for side in (0, 1)
        )
        estimate = statistics.paired_estimate(ratios, len(self._cases))
        return replace(
            outcome,
            verdict=statistics.paired_verdict(estimate, self._threshold),
            ratio=estimate.ratio,
            ratio_low=estimate.low if isfinite(estimate.high) else None,
            ratio_high=estimate.high if isfinite(estimate.high) else None,
            baseline_ms=baseline_ms,
            candidate_ms=candidate_ms,
        )


def _time_round(paired: _PairedCase, runner: Runner, is_swapped: bool) -> None:
    """The evidence from each side's check lets its new worker check the timed calls too."""
    checked = paired.results
    attempts = runner.attempts(_in_mode(checked[0].case, "P"))[paired.index : paired.index + 2]
    sides = attempts[::-1] if is_swapped else attempts
    for attempt, result in zip(sides, checked, strict=True):
        evidence = result.verdict.evidence
        attempt.request = replace(attempt.request, evidence=evidence, recheck_seconds=0)
    for attempt in attempts:
        attempt.start()
    pairs = _alternate(attempts)
    for attempt in attempts:
        attempt.finish()
    verdicts = [each.result().verdict for each in sides]
    if all(each.can_be_timed and not each.reason for each in verdicts):
        floors = [each.floor_ms for each in verdicts]
        pairs = [(second, first) for first, second in pairs] if is_swapped else pairs
        paired.rounds.append([(max(old, floors[0]), max(new, floors[1])) for old, new in pairs])
        return
    baseline, candidate = (
        result if verdict.can_be_timed and not verdict.reason else replace(result, verdict=verdict)
        for result, verdict in zip(checked, verdicts, strict=True)
    )
    paired.results = baseline, candidate


def _warnings(paired: _PairedCase) -> str:
    """Those of the check, apart from disturbances, which the rounds' statistics allow for."""
    return "; ".join(
        f"{side}: {warning}"
        for side, result in zip(("baseline", "candidate"), paired.results, strict=True)
        for warning in result.verdict.warnings
        if not warning.startswith(DISTURBED)
    )


def _alternate(attempts: Sequence[Attempt]) -> list[tuple[float, float]]:
    """Time blocks of four turns, and return both sides' minimum time in each block.

    The order within a block is ABBA, which cancels a steady drift.
    """

    def turn(attempt: Attempt, seconds: float, budget: Budget) -> list[float]:
        return attempt.take_turn(seconds, budget) if attempt.verdict.can_be_timed else []

    for attempt in attempts:
        turn(attempt, 0, _WARMING_UP)
    pairs: list[tuple[float, float]] = []
    deadline = monotonic() + _SECONDS_PER_ROUND
    while not pairs or monotonic() < deadline:
        times: tuple[list[float], list[float]] = [], []
        for side in (0, 1, 1, 0):
            times[side].extend(turn(attempts[side], _TURN_SECONDS, _WARM))
        if not all(times):
            break
        pairs.append((min(times[0]), min(times[1])))
    return pairs


def _in_mode(case: Case, mode: str) -> Case:
    return replace(case, settings=case.settings._replace(measurement=Measurement(mode)))
