"""One case on one worker, as the supervisor sees it while it is under way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter

from benchpy.backends import BASELINE
from benchpy.harness.process.messages import (
    CaseRequest,
    Finish,
    Progress,
    Request,
    Start,
    TakeSamples,
)
from benchpy.harness.process.supervisor import Worker, WorkerLost
from benchpy.harness.timing.budget import Budget
from benchpy.harness.timing.new_data import MOST_TRIES
from benchpy.harness.timing.plausible import judged
from benchpy.results import result
from benchpy.results.result import Result, Target, Timing, Verdict
from benchpy.syntax.case import Case

# Noise comes in bursts of seconds, so back ends take turns much more often than that.
_LONGEST_TURN = 0.1


@dataclass
class Attempt:
    case: Case
    worker: Worker
    target: Target
    request: CaseRequest
    timeout: float
    # They are paused during a timed case, or their idle threads would spin on its cores.
    other_workers: Sequence[Worker]
    verdict: Verdict = field(default_factory=lambda: Verdict(result.EXECUTED))
    samples: list[float] = field(default_factory=list)
    timed_seconds: float = 0.0
    elapsed: float = 0.0
    # Set if the worker crashed or hung.
    loss: WorkerLost | None = None
    latest_reply: Progress | None = None
    sampling: type[TakeSamples] = TakeSamples

    @property
    def is_baseline(self) -> bool:
        """It is only timed. Its outputs need not even have the problem's types."""
        return self.worker.backend == BASELINE

    def start(self) -> None:
        measurement = self.case.settings.measurement
        self.ask(
            Start(self.request, "P" if self.is_baseline else measurement.mode, measurement.times)
        )

    def wants_samples(self, budget: Budget) -> bool:
        unfinished = self.timed_seconds < budget.seconds or len(self.samples) < budget.least
        return self.verdict.can_be_timed and unfinished

    def take_turn(self, seconds: float, budget: Budget) -> list[float]:
        """Return the new samples: one at least, unless the kernel fails."""
        request = self.sampling(
            seconds,
            most=budget.most - len(self.samples),
            warm_up=budget.warms_up and (not self.samples or self.worker.is_paused),
            batches=budget.batches and not self.samples,
        )
        samples = self.ask(request, seconds).samples
        self.samples += samples
        self.timed_seconds += max(seconds, sum(samples) / 1000)
        return samples

    def finish(self) -> None:
        if self.verdict.can_be_timed and not self.is_baseline:
            self.ask(Finish(), self.finishing_seconds)

    @property
    def finishing_seconds(self) -> float:
        """What the checks after timing may take beyond the timeout. Each try repeats a check."""
        return self.request.recheck_seconds + MOST_TRIES * max(0, self.elapsed - self.timed_seconds)

    def result(self, device: str = "") -> Result:
        verdict, timing = self.verdict, None
        if self.samples and verdict.can_be_timed:
            timing = Timing.of([max(each, verdict.floor_ms) for each in self.samples])
            is_on_cpu = self.request.engine == "cpu"
            verdict, timing = judged(
                self.case.problem, verdict, timing, self.target.threads, is_on_cpu
            )
        elapsed_ms, libraries = self.elapsed * 1000, self.worker.libraries
        return Result(
            self.case, self.target, verdict, timing, elapsed_ms, device, libraries=libraries
        )

    def ask(self, request: Request[Progress], extra_seconds: float = 0) -> Progress:
        """A worker that crashes or hangs gives a failed verdict."""
        if self.case.settings.measurement.times:
            for worker in self.other_workers:
                worker.pause()
        start = perf_counter()
        try:
            reply = self.worker.ask(request, self.timeout + extra_seconds)
        except WorkerLost as error:
            reason = result.with_fill(str(error), error.data_set[0] if error.data_set else "")
            reply = Progress(Verdict(result.FAILED, reason, self.verdict.impl, details=error.fault))
            self.loss = error
        if reply.libraries is not None:
            self.worker.libraries = reply.libraries
        if reply.must_restart:
            self.worker.close()
        self.elapsed += perf_counter() - start
        self.verdict, self.latest_reply = reply.verdict, reply
        return reply


def take_turns(attempts: Sequence[Attempt], budget: Budget) -> None:
    """Time several back ends alternately, each in at least two turns."""
    turn = min(budget.seconds / (2 if attempts[1:] else 1) or _LONGEST_TURN, _LONGEST_TURN)
    while waiting := [each for each in attempts if each.wants_samples(budget)]:
        for attempt in waiting:
            attempt.take_turn(turn, budget)
