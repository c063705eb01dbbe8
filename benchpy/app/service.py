"""The requests that a worker answers. Arguments and answers are plain JSON values.

With `native@PYTHON` the two ends are different versions of benchpy. So a change may add keys to a
case, a verdict or the greeting, or requests that the greeting announces. Anything more
raises `PROTOCOL`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchpy.backends.protocol import Backend
from benchpy.errors import InputError
from benchpy.harness.check.context import Limits
from benchpy.harness.check.trial import Trial
from benchpy.harness.process.crash_record import CrashRecord
from benchpy.harness.timing.loop import Stopwatch
from benchpy.net.service import NetService
from benchpy.results.result import FAILED, SKIPPED, Verdict
from benchpy.syntax.cold_cache import COLD_CACHE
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

    def __init__(self, backend: Backend, threads: int, isa: str, crash_record: int) -> None:
        self._backend, self._threads, self._isa = backend, threads, isa
        self._crash_record = CrashRecord(crash_record)
        self._crash_record.catch_faults()
        self.net = NetService(backend, threads, isa, self._crash_record.note)
        self._dump = ""
        self._trial: Trial | None = None
        self._stopwatch: Stopwatch | None = None

    def start(self, case: dict[str, Any], mode: str, timed: bool) -> Reply:
        try:
            self._stopwatch, self._trial, self._dump = None, self._new_trial(case), case["dump"]
        except InputError as error:  # A later benchpy sent it.
            return {"verdict": vars(Verdict(SKIPPED, f"Unknown to this benchpy: {error}"))}

        def begin(trial: Trial) -> None:
            if mode in _STEPS:
                _STEPS[mode](trial)
            if timed:
                self._stopwatch = trial.start_timing(COLD_CACHE.read(case["cold_cache"]))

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

    def dump_inputs(self, case: dict[str, Any], fill: str, number: int) -> Reply:
        """Of a case that killed the worker before this one."""
        trial = self._new_trial(case)
        trial.fill(fill, number)
        return {"note": trial.dump(Path(case["dump"]))}

    def find_gpu(self, index: int) -> Reply:
        try:
            return {"name": str(self._backend.find_gpu(index))}
        except Exception as error:
            return {"error": str(error)}

    def measure_machine(self, copy_bytes: list[int]) -> Reply:
        from benchpy.backends.native.common import peak  # Only `benchpy info` and benchmarks ask.

        return {
            "gflops": peak.gflops(self._isa, self._threads),
            "gbps": [peak.copy_gbps(self._isa, self._threads, each) for each in copy_bytes],
        }

    def _new_trial(self, case: dict[str, Any]) -> Trial:
        option, names = case["impl_filter"]
        limits = Limits(self._threads, self._isa, option, tuple(names), case["engine"])
        problem, note = read_problem(case["words"]), self._crash_record.note
        return Trial(self._backend, problem, limits, case["seed"], case["fills"], note)

    def _attempt(self, step: Callable[[Trial], None], is_last: bool) -> Reply:
        assert self._trial
        try:
            step(self._trial)
            verdict = self._trial.verdict()
        except (Exception, SystemExit) as error:
            verdict = self._trial.failure(error)
        if self._dump and verdict.status == FAILED:
            verdict = verdict.with_details(self._trial.dump(Path(self._dump)))
        if is_last or not verdict.is_sound:
            self._trial = self._stopwatch = None
        return {"verdict": vars(verdict)}
