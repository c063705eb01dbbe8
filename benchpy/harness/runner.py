"""Takes each case through every back end: skip it, or check it and then time it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any, Self
from zlib import crc32

from benchpy.errors import InputError, quoted
from benchpy.harness import machine, result
from benchpy.harness.result import Result, Target, Timing, Verdict
from benchpy.harness.supervisor import Worker, WorkerLost
from benchpy.harness.timing import Budget
from benchpy.syntax.case import Case
from benchpy.syntax.options import option_words
from benchpy.syntax.settings import RunOptions, gpu_index

# Noise comes in bursts of seconds, so back ends take turns much more often than that.
_LONGEST_TURN = 0.1
# Asking how much is free takes longer than a case this small.
_ALWAYS_FITS = 32 << 20
_LONGEST_GPU_START = 120.0


@dataclass
class _Attempt:
    """One case on one worker, while it is under way."""

    worker: Worker
    target: Target
    request: dict[str, Any]
    verdict: Verdict = field(default_factory=lambda: Verdict(result.EXECUTED))
    samples: list[float] = field(default_factory=list)
    timed_seconds: float = 0.0
    elapsed: float = 0.0
    loss: WorkerLost | None = None

    def wants_samples(self, budget: Budget) -> bool:
        unfinished = self.timed_seconds < budget.seconds or len(self.samples) < budget.least
        return self.verdict.is_sound and unfinished

    def result(self, case: Case, device: str) -> Result:
        timing = Timing.of(self.samples) if self.samples and self.verdict.is_sound else None
        return Result(case, self.target, self.verdict, timing, self.elapsed * 1000, device)


class Runner:
    """A context manager that owns the workers. Entering it finds a back end that cannot load."""

    def __init__(
        self, options: RunOptions, only_lists: bool = False, engines: Collection[str] = ()
    ) -> None:
        self._options = options
        self._only_lists = only_lists
        self._engines = engines
        self._gpus: dict[str, str] = {}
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
            if not self._only_lists:
                self._require_gpus()
                _make_dump_folder(self._options.dump)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.close()

    def run(self, case: Case, only: Target | None = None, dumps: bool = True) -> list[Result]:
        """One result for each target, or for `only` that one."""
        dump = self._options.dump if dumps else ""
        attempts = [
            _Attempt(worker, target, self._request(case, target, dump))
            for worker, target in zip(self._workers, self.targets, strict=True)
            if only in (None, target)
        ]
        if verdict := self._verdict_without_running(case):
            shown = attempts[:1] if verdict.status == result.LISTED else attempts
            return [Result(case, attempt.target, verdict) for attempt in shown]
        self._run_together(case, attempts)
        for number, attempt in enumerate(attempts):
            if attempt.loss and not attempt.worker.is_fresh:
                attempt = attempts[number] = self._rerun_alone(case, attempt)
            attempt.worker.is_fresh = False
            if attempt.loss and attempt.loss.data_set and dump:
                self._dump_inputs(case, attempt, *attempt.loss.data_set)
        device = self._gpus.get(case.settings.globals.engine, "")
        return [attempt.result(case, device) for attempt in attempts]

    def _target(self, worker: Worker) -> Target:
        chosen = RunOptions(
            backend=(worker.backend,),
            threads=(worker.threads,) if self._options.threads else (),
            isa=(worker.isa,) if worker.isa else (),
            seed=self._options.seed,
            fill=self._options.fill,
        )
        isa = worker.isa if self._only_lists else worker.greeting()["isa"]
        return Target(worker.backend, worker.threads, isa, tuple(option_words(chosen)))

    def _require_gpus(self) -> None:
        for engine, worker in product(sorted(set(self._engines) - {"cpu"}), self._workers):
            try:
                reply = worker.ask("find_gpu", _LONGEST_GPU_START, index=gpu_index(engine))
            except WorkerLost as error:
                reply = {"error": str(error)}
            if "error" in reply:
                raise InputError(f"--engine={engine} --backend={worker.backend}: {reply['error']}")
            self._gpus[engine] = reply["name"]

    def _request(self, case: Case, target: Target, dump: str) -> dict[str, Any]:
        """What a worker needs to know of a case."""
        # Numbers alone would clash between back ends, and between runs that share the folder.
        digest = crc32(" ".join([*target.words, *case.words]).encode())
        name = f"{case.number}_{case.problem.driver}_{digest:08x}.npz"
        return {
            "words": case.problem.words(),
            "seed": self._options.seed,
            "fills": self._options.fills,
            "impl_filter": case.settings.impl_filter(),
            "engine": case.settings.globals.engine,
            "dump": dump and str(Path(dump, name)),
        }

    def _dump_inputs(self, case: Case, lost: _Attempt, fill: str, number: int) -> None:
        request = {"case": lost.request, "fill": fill, "number": number}
        try:
            note = lost.worker.ask("dump_inputs", _default_timeout(case), **request)["note"]
        except WorkerLost as error:
            note = f"--dump: {error}"
        lost.verdict = lost.verdict.with_details(note)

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
        again = _Attempt(lost.worker, lost.target, lost.request, elapsed=lost.elapsed)
        self._run_together(case, [again])
        if again.verdict.is_sound:
            warning = f"warning: {lost.verdict.reason} after earlier cases, but not when run alone"
            again.verdict = replace(again.verdict, details=warning)
        return again

    def _run_together(self, case: Case, attempts: list[_Attempt]) -> None:
        measurement = case.settings.measurement
        for attempt in attempts:
            request, timed = attempt.request, measurement.times
            self._ask(case, attempt, "start", case=request, mode=measurement.mode, timed=timed)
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

    def _ask(
        self, case: Case, attempt: _Attempt, method: str, /, **arguments: Any
    ) -> dict[str, Any]:
        if case.settings.measurement.times:
            self._quiet_all_but(attempt.worker)
        start, reply = perf_counter(), {}
        try:
            timeout = self._options.timeout or _default_timeout(case) * len(self._options.fills)
            reply = attempt.worker.ask(method, timeout + arguments.get("seconds", 0), **arguments)
            attempt.verdict = Verdict(**reply["verdict"])
            self._last_busy = attempt.worker
        except WorkerLost as error:
            reason = (
                result.with_fill(str(error), error.data_set[0]) if error.data_set else str(error)
            )
            attempt.verdict = Verdict(
                result.FAILED, reason, attempt.verdict.impl, details=error.fault
            )
            attempt.loss, self._last_busy = error, None
        attempt.elapsed += perf_counter() - start
        return reply

    def _quiet_all_but(self, worker: Worker) -> None:
        if self._last_busy and self._last_busy is not worker:
            with suppress(WorkerLost):  # Its own next request fails and takes the blame.
                self._last_busy.ask("settle", timeout=10)
            self._last_busy = None


def _make_dump_folder(name: str) -> None:
    try:
        if name:
            Path(name).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=name).close()
    except OSError as error:
        raise InputError(f"--dump={quoted(name)}: cannot write there: {error.strerror}") from error


def _default_timeout(case: Case) -> float:
    """A minute, plus the time of a very slow kernel: 0.5 GFLOPS and 10 MB/s."""
    return 60 + case.problem.ops() / 0.5e9 + case.problem.bytes_moved() / 10e6
