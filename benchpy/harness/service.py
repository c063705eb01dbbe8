"""The requests that a worker answers. Arguments and answers are plain JSON values."""

from collections.abc import Callable
from typing import Any

from benchpy.backends.protocol import Backend
from benchpy.harness import timing
from benchpy.harness.context import Limits
from benchpy.harness.timing import Stopwatch
from benchpy.harness.trial import Trial
from benchpy.syntax.job import read_problem

Reply = dict[str, Any]

_STEPS = {
    "": Trial.check,
    "C": Trial.check,
    "CP": Trial.check,
    "B": Trial.check_repeatable,
    "I": Trial.initialize,
    "R": Trial.execute,
}


class Service:
    """A case is `start`, and if it is timed and sound, any number of `sample` and a `finish`."""

    def __init__(self, backend: Backend, threads: int, isa: str) -> None:
        self._backend, self._threads, self._isa = backend, threads, isa
        self._trial: Trial | None = None
        self._stopwatch: Stopwatch | None = None

    def start(
        self, words: list[str], mode: str, timed: bool, seed: int, impl_filter: list[Any]
    ) -> Reply:
        limits = Limits(self._threads, self._isa, impl_filter[0], tuple(impl_filter[1]))
        self._stopwatch = None
        self._trial = Trial(self._backend, read_problem(words), limits, seed)

        def begin(trial: Trial) -> None:
            if mode in _STEPS:
                _STEPS[mode](trial)
            if timed:
                self._stopwatch = trial.start_timing()

        return self._attempt(begin, is_last=not timed)

    def sample(self, seconds: float, most: int, warm_up: bool, batches: bool) -> Reply:
        samples: list[float] = []

        def measure(_: Trial) -> None:
            assert self._stopwatch
            if warm_up:
                self._stopwatch.warm_up(batches)
            samples.extend(self._stopwatch.sample(seconds, most))

        return self._attempt(measure, is_last=False) | {"samples": samples}

    def finish(self) -> Reply:
        return self._attempt(Trial.finish_timing, is_last=True)

    def settle(self) -> Reply:
        timing.settle()
        return {}

    def measure_machine(self, copy_bytes: list[int]) -> Reply:
        from benchpy.backends.native import peak  # Only `benchpy info` and benchmarks ask.

        return {
            "gflops": peak.gflops(self._isa, self._threads),
            "gbps": [peak.copy_gbps(self._isa, self._threads, each) for each in copy_bytes],
        }

    def _attempt(self, step: Callable[[Trial], None], is_last: bool) -> Reply:
        assert self._trial
        try:
            step(self._trial)
            verdict = self._trial.verdict()
        except Exception as error:
            verdict = self._trial.failure(error)
        if is_last or not verdict.is_sound:
            self._trial = self._stopwatch = None
        return {"verdict": vars(verdict)}
