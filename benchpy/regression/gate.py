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
from benchpy.results.outcome import INCONCLUSIVE, Comparison, Outcome, Side, by_status
from benchpy.results.result import Result
from benchpy.results.row import unquoted
from benchpy.syntax.case import Case
from benchpy.syntax.job import Job
from benchpy.syntax.settings import Measurement, RunOptions

# Bursts of noise last seconds, so with turns this short both sides meet the same noise.
_TURN_SECONDS = 0.003
_SECONDS_A_ROUND = 0.06
_WARMING_UP = Budget(0, 1)
# A turn's first call finds the caches cold, and its minimum leaves that call out.
_WARM = _WARMING_UP._replace(warms_up=False)


@dataclass
class _Contest:
    """One case, at one thread count and instruction set."""

    # The baseline's and the candidate's.
    results: tuple[Result, Result]
    # Of the baseline among a runner's targets; the candidate follows it.
    place: int
    setting: str
    rounds: list[statistics.Round] = field(default_factory=list)


class Gate:
    """Use `check`, then `time`. `comparison` has the verdicts so far at any moment."""

    def __init__(
        self, backends: tuple[str, str], job: Job, threshold: float, budget: float
    ) -> None:
        if job.options.backend != RunOptions().backend:
            raise InputError("gate takes its two back ends before the --, and no --backend")
        job.options = replace(job.options, backend=backends)
        self._job, self._threshold, self._budget = job, threshold, budget
        self._deadline = monotonic() + budget
        self._contests: list[_Contest] = []

    def runner(self, reversed_order: bool = False) -> Runner:
        options = self._job.options
        backends = options.backend[::-1] if reversed_order else options.backend
        return Runner(replace(options, backend=backends), engines=self._job.engines)

    def check(self, runner: Runner) -> Iterator[Result]:
        """Every case, whatever the budget: as a plain run does, so again after some timing."""
        options = self._job.options
        for case in self._job.cases():
            results = runner.run(_in_mode(case, ""))
            for place in range(0, len(results), 2):
                target = results[place].target
                parts = [f"threads={target.threads}"] * (len(options.threads) > 1)
                parts += [f"isa={target.isa}"] * (len(options.isa) > 1)
                pair = results[place], results[place + 1]
                self._contests.append(_Contest(pair, place, " ".join(parts)))
            yield from results

    def time(self, announce: Callable[[int, int], None]) -> None:
        """Until every case is settled or the budget is spent. A round has fresh processes."""
        number, longest_start, longest_contest = 0, 0.0, 0.0
        while waiting := [each for each in self._contests if self._is_open(each)]:
            if (start := monotonic()) + longest_start + longest_contest > self._deadline:
                return
            number += 1
            announce(number, len(waiting))
            # Whatever the first to start or to allocate gains goes to each side in turn.
            is_swapped = number % 2 == 0
            with self.runner(is_swapped) as runner:
                longest_start = max(longest_start, monotonic() - start)
                for contest in waiting:
                    if (start := monotonic()) + longest_contest > self._deadline:
                        return
                    _play_round(contest, runner, is_swapped)
                    longest_contest = max(longest_contest, monotonic() - start)

    def comparison(self) -> Comparison:
        outcomes = [self._outcome(each) for each in self._contests]
        baseline, candidate = self._job.options.backend
        method = f"paired timing, threshold {self._threshold * 100:g}%"
        found = Comparison(baseline, candidate, method, outcomes)
        if found.counts[INCONCLUSIVE]:
            found.notes.append(f"a --budget above {self._budget:g} seconds gives more rounds")
        return found

    def _is_open(self, contest: _Contest) -> bool:
        if self._by_status(contest):
            return False
        outcome = self._outcome(contest)
        return not statistics.is_settled(outcome.verdict, outcome.rounds or 0)

    def _by_status(self, contest: _Contest) -> tuple[str, str] | None:
        baseline, candidate = (
            Side(each.verdict.status, "; ".join(text.causes(each))) for each in contest.results
        )
        return by_status(baseline, candidate, self._job.options.strict)

    def _outcome(self, contest: _Contest) -> Outcome:
        candidate = contest.results[1]
        words = [each for each in candidate.words if not each.startswith("--backend=")]
        rounds = statistics.undisturbed(contest.rounds)
        outcome = Outcome(
            problem=candidate.case.key,
            name=unquoted(candidate.case.problem.shape.name),
            setting=contest.setting,
            verdict=INCONCLUSIVE,
            reason="too few rounds" * (len(rounds) < statistics.FEWEST_ROUNDS),
            rounds=len(rounds),
            repro=shlex.join(["benchpy", "gate", *self._job.options.backend, "--", *words]),
        )
        if decided := self._by_status(contest):
            return replace(outcome, verdict=decided[0], reason=decided[1], repro=candidate.command)
        if not rounds:
            return outcome
        ratios = [statistics.round_ratio(pairs) for pairs in rounds]
        baseline_ms, candidate_ms = (
            median(min(pair[side] for pair in pairs) for pairs in rounds) for side in (0, 1)
        )
        estimate = statistics.paired_estimate(ratios, len(self._contests))
        return replace(
            outcome,
            verdict=statistics.paired_verdict(estimate, self._threshold),
            ratio=estimate.ratio,
            ratio_low=estimate.low if isfinite(estimate.high) else None,
            ratio_high=estimate.high if isfinite(estimate.high) else None,
            baseline_ms=baseline_ms,
            candidate_ms=candidate_ms,
        )


def _play_round(contest: _Contest, runner: Runner, is_swapped: bool) -> None:
    checked = contest.results
    attempts = runner.attempts(_in_mode(checked[0].case, "P"))[contest.place : contest.place + 2]
    for attempt in attempts:
        attempt.start()
    pairs = _alternate(attempts)
    if is_swapped:
        attempts, pairs = attempts[::-1], [(second, first) for first, second in pairs]
    if all(each.verdict.can_be_timed for each in attempts):
        contest.rounds.append(pairs)
    else:
        baseline, candidate = (
            result if attempt.verdict.can_be_timed else replace(result, verdict=attempt.verdict)
            for result, attempt in zip(checked, attempts, strict=True)
        )
        contest.results = baseline, candidate


def _alternate(attempts: Sequence[Attempt]) -> list[tuple[float, float]]:
    """The least time of each side in blocks of four turns, ABBA, which cancels a steady drift."""

    def turn(attempt: Attempt, seconds: float, budget: Budget) -> list[float]:
        return attempt.take_turn(seconds, budget) if attempt.verdict.can_be_timed else []

    for attempt in attempts:
        turn(attempt, 0, _WARMING_UP)
    pairs: list[tuple[float, float]] = []
    deadline = monotonic() + _SECONDS_A_ROUND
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
