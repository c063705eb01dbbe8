"""One case on one worker, while it is under way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from benchpy.harness.process.supervisor import Worker, WorkerLost
from benchpy.harness.timing.loop import Budget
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
    # What the worker needs to know of the case.
    request: dict[str, Any]
    timeout: float
    # The run's other workers. Their idle threads would spin on the cores that a timing needs.
    rivals: Sequence[Worker]
    verdict: Verdict = field(default_factory=lambda: Verdict(result.EXECUTED))
    samples: list[float] = field(default_factory=list)
    timed_seconds: float = 0.0
    elapsed: float = 0.0
    loss: WorkerLost | None = None
    reply: dict[str, Any] = field(default_factory=dict)
    # The request that takes samples.
    sampling: str = "sample"

    def start(self) -> None:
        measurement = self.case.settings.measurement
        self.ask("start", case=self.request, mode=measurement.mode, timed=measurement.times)

    def wants_samples(self, budget: Budget) -> bool:
        unfinished = self.timed_seconds < budget.seconds or len(self.samples) < budget.least
        return self.verdict.is_sound and unfinished

    def take_turn(self, seconds: float, budget: Budget) -> list[float]:
        """Return the new samples: one at least, unless the kernel fails."""
        reply = self.ask(
            self.sampling,
            seconds=seconds,
            most=budget.most - len(self.samples),
            warm_up=budget.warms_up and (not self.samples or self.worker.is_paused),
            batches=budget.batches and not self.samples,
        )
        samples: list[float] = reply.get("samples", [])
        self.samples += samples
        self.timed_seconds += max(seconds, sum(samples) / 1000)
        return samples

    def finish(self) -> None:
        if self.verdict.is_sound:
            self.ask("finish")

    def result(self, device: str = "") -> Result:
        timing = Timing.of(self.samples) if self.samples and self.verdict.is_sound else None
        return Result(self.case, self.target, self.verdict, timing, self.elapsed * 1000, device)

    def ask(self, method: str, /, **arguments: Any) -> dict[str, Any]:
        if self.case.settings.measurement.times:
            for rival in self.rivals:
                rival.pause()
        start, reply = perf_counter(), {}
        try:
            reply = self.worker.ask(method, self.timeout + arguments.get("seconds", 0), **arguments)
            self.verdict = Verdict.from_fields(reply["verdict"])
        except WorkerLost as error:
            reason = result.with_fill(str(error), error.data_set[0] if error.data_set else "")
            self.verdict = Verdict(result.FAILED, reason, self.verdict.impl, details=error.fault)
            self.loss = error
        self.elapsed += perf_counter() - start
        self.reply = reply
        return reply


def take_turns(attempts: Sequence[Attempt], budget: Budget) -> None:
    turn = min(budget.seconds / (2 if attempts[1:] else 1) or _LONGEST_TURN, _LONGEST_TURN)
    while waiting := [each for each in attempts if each.wants_samples(budget)]:
        for attempt in waiting:
            attempt.take_turn(turn, budget)
