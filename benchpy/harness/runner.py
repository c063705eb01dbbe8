"""Takes each case through every back end: skip it, or check it and then time it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from time import perf_counter
from typing import Any, Self

from benchpy.harness import machine, result
from benchpy.harness.result import Result, Target, Timing, Verdict
from benchpy.harness.supervisor import Worker, WorkerLost
from benchpy.harness.timing import Budget
from benchpy.syntax.case import Case
from benchpy.syntax.options import option_words
from benchpy.syntax.settings import RunOptions

# Noise comes in bursts of seconds, so back ends take turns much more often than that.
_LONGEST_TURN = 0.1
# Asking how much is free takes longer than a case this small.
_ALWAYS_FITS = 32 << 20


@dataclass
class _Attempt:
    """One case on one worker, while it is under way."""

    worker: Worker
    target: Target
    verdict: Verdict = field(default_factory=lambda: Verdict(result.EXECUTED))
    samples: list[float] = field(default_factory=list)
    timed_seconds: float = 0.0
    elapsed: float = 0.0
    is_lost: bool = False

    def wants_samples(self, budget: Budget) -> bool:
        unfinished = self.timed_seconds < budget.seconds or len(self.samples) < budget.least
        return self.verdict.is_sound and unfinished

    def result(self, case: Case) -> Result:
        timing = Timing.of(self.samples) if self.samples and self.verdict.is_sound else None
        return Result(case, self.target, self.verdict, timing, self.elapsed * 1000)


class Runner:
    """A context manager that owns the workers. Entering it finds a back end that cannot load."""

    def __init__(self, options: RunOptions, only_lists: bool = False) -> None:
        self._options = options
        self._only_lists = only_lists
        threads = options.threads or (machine.default_threads(),)
        choices = product(threads, options.isa or ("",), options.backend)
        self._workers = [Worker(backend, count, isa) for count, isa, backend in choices]
        self._last_busy: Worker | None = None
        self.targets: list[Target] = []

    def __enter__(self) -> Self:
        try:
            if not self._only_lists:
                for worker in self._workers:
                    worker.launch()
            self.targets = [self._target(worker) for worker in self._workers]
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    def run(self, case: Case) -> list[Result]:
        if verdict := self._verdict_without_running(case):
            targets = self.targets[:1] if verdict.status == result.LISTED else self.targets
            return [Result(case, target, verdict) for target in targets]
        attempts = [_Attempt(*pair) for pair in zip(self._workers, self.targets, strict=True)]
        self._run_together(case, attempts)
        for number, attempt in enumerate(attempts):
            if attempt.is_lost and not attempt.worker.is_fresh:
                attempts[number] = self._rerun_alone(case, attempt)
            attempt.worker.is_fresh = False
        return [attempt.result(case) for attempt in attempts]

    def _target(self, worker: Worker) -> Target:
        chosen = RunOptions(
            backend=(worker.backend,),
            threads=(worker.threads,) if self._options.threads else (),
            isa=(worker.isa,) if worker.isa else (),
            seed=self._options.seed,
        )
        isa = worker.isa if self._only_lists else worker.greeting()["isa"]
        return Target(worker.backend, worker.threads, isa, tuple(option_words(chosen)))

    def _verdict_without_running(self, case: Case) -> Verdict | None:
        measurement, settings, _ = case.settings
        if case.number < settings.start:
            return Verdict(result.SKIPPED, "Skip-start option hit")
        if measurement.mode == "L":
            return Verdict(result.LISTED)
        if reason := case.problem.skip_reason() or settings.skip_reason(measurement.times):
            return Verdict(result.SKIPPED, reason)
        needed = case.problem.memory_needed(len(self._workers) if measurement.times else 0)
        if settings.mem_check and needed > _ALWAYS_FITS and needed > machine.free_memory():
            return Verdict(result.SKIPPED, result.NOT_ENOUGH_RAM)
        return None

    def _rerun_alone(self, case: Case, lost: _Attempt) -> _Attempt:
        """Heap damage often kills the next case instead, so only a fresh worker can convict."""
        again = _Attempt(lost.worker, lost.target, elapsed=lost.elapsed)
        self._run_together(case, [again])
        if again.verdict.is_sound:
            warning = f"warning: {lost.verdict.reason} after earlier cases, but not when run alone"
            again.verdict = replace(again.verdict, details=warning)
        return again

    def _run_together(self, case: Case, attempts: list[_Attempt]) -> None:
        measurement = case.settings.measurement
        for attempt in attempts:
            self._ask(
                case,
                attempt,
                "start",
                words=case.problem.words(),
                mode=measurement.mode,
                timed=measurement.times,
                seed=self._options.seed,
                impl_filter=case.settings.impl_filter(),
            )
        if measurement.times:
            self._take_turns(case, attempts, Budget.of(measurement))
            for attempt in attempts:
                if attempt.verdict.is_sound:
                    self._ask(case, attempt, "finish")
        for attempt in attempts:
            if case.settings.globals.check_ref_impl and "ref" in attempt.verdict.impl:
                reason = "Ref Impl Not Expected"
                attempt.verdict = replace(attempt.verdict, status=result.FAILED, reason=reason)

    def _take_turns(self, case: Case, attempts: list[_Attempt], budget: Budget) -> None:
        turn = min(budget.seconds / min(len(attempts), 2) or _LONGEST_TURN, _LONGEST_TURN)
        while waiting := [each for each in attempts if each.wants_samples(budget)]:
            for attempt in waiting:
                is_cold = not attempt.samples or self._last_busy is not attempt.worker
                reply = self._ask(
                    case,
                    attempt,
                    "sample",
                    seconds=turn,
                    most=budget.most - len(attempt.samples),
                    warm_up=budget.warms_up and is_cold,
                    batches=budget.batches and not attempt.samples,
                )
                attempt.samples += reply.get("samples", [])
                attempt.timed_seconds += max(turn, sum(reply.get("samples", [])) / 1000)

    def _ask(self, case: Case, attempt: _Attempt, method: str, **arguments: Any) -> dict[str, Any]:
        if case.settings.measurement.times:
            self._quiet_all_but(attempt.worker)
        start, reply = perf_counter(), {}
        try:
            timeout = self._options.timeout or _default_timeout(case)
            reply = attempt.worker.ask(method, timeout + arguments.get("seconds", 0), **arguments)
            attempt.verdict = Verdict(**reply["verdict"])
            self._last_busy = attempt.worker
        except WorkerLost as error:
            attempt.verdict = Verdict(result.FAILED, str(error), attempt.verdict.impl)
            attempt.is_lost, self._last_busy = True, None
        attempt.elapsed += perf_counter() - start
        return reply

    def _quiet_all_but(self, worker: Worker) -> None:
        if self._last_busy and self._last_busy is not worker:
            with suppress(WorkerLost):  # Its own next request fails and takes the blame.
                self._last_busy.ask("settle", timeout=10)
            self._last_busy = None


def _default_timeout(case: Case) -> float:
    """A minute, plus the time of a very slow kernel: 0.5 GFLOPS and 10 MB/s."""
    return 60 + case.problem.ops() / 0.5e9 + case.problem.bytes_moved() / 10e6
