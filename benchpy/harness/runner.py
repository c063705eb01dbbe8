"""Takes each case through every back end: skip it, or check it and then time it."""

from collections import deque
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self
from zlib import crc32

from benchpy.backend_names import is_users_file
from benchpy.devices import machine
from benchpy.drivers.base.sizes import bytes_moved, memory_needed
from benchpy.drivers.base.skipping import skip_reason
from benchpy.errors import InputError, quoted
from benchpy.grammar.options import option_words
from benchpy.harness.attempt import Attempt, take_turns
from benchpy.harness.process.messages import (
    CaseRequest,
    CheckSources,
    DumpInputs,
    FindGpu,
    Gpu,
    Greeting,
)
from benchpy.harness.process.supervisor import Worker, WorkerLost
from benchpy.harness.timing.budget import Budget
from benchpy.results import result
from benchpy.results.result import Result, Target, Verdict
from benchpy.syntax.case import Case
from benchpy.syntax.settings import RunOptions, gpu_index

# Asking how much memory is free takes longer than running a case this small.
_ALWAYS_FITS = 32 << 20
_LONGEST_GPU_START = 120.0
# In seconds. A user's kernel may compile in its first call, and torch.compile can take minutes.
_USUAL_TIMEOUT, _TIMEOUT_WITH_COMPILING = 60.0, 300.0
# After a crash, the command repeats up to this many earlier cases, and the reason names this many.
_MOST_CASES_REPEATED, _MOST_CASES_NAMED = 50, 5


class _History:
    """The cases that a worker has run since it started."""

    def __init__(self) -> None:
        self.count = 0
        self.latest: deque[Case] = deque(maxlen=_MOST_CASES_REPEATED)

    def add(self, case: Case) -> None:
        self.count += 1
        self.latest.append(case)

    def __str__(self) -> str:
        named = [f"case {each.number} (--{each.key})" for each in self.latest][-_MOST_CASES_NAMED:]
        earlier = [f"{self.count - len(named)} earlier cases"] if self.count > len(named) else []
        return ", ".join([*earlier, *named])


class Runner:
    """A context manager that owns the workers. Entering raises if a back end cannot load."""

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
        self.targets: list[Target] = []
        self._histories = {worker: _History() for worker in self._workers}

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
        attempts = [each for each in self.attempts(case, dumps) if only in (None, each.target)]
        if verdict := self.verdict_without_running(case):
            shown = attempts[:1] if verdict.status == result.LISTED else attempts
            return [Result(case, attempt.target, verdict) for attempt in shown]
        _run_together(case, attempts)
        device, results = self._gpus.get(case.settings.globals.engine, ""), []
        for attempt in attempts:
            history = self._histories[attempt.worker]
            if attempt.loss and history.count:
                results.append(_after_earlier_cases(attempt, history, device))
            else:
                _dump_inputs(attempt)
                results.append(attempt.result(device))
            if attempt.loss:
                attempt.worker.close()
                self._histories[attempt.worker] = _History()
            else:
                history.add(case)
        return results

    def users_greetings(self) -> list[Greeting]:
        """One for each worker that has loaded a user's file."""
        return [each.greeting() for each in self._users_workers()]

    def libraries(self) -> list[str]:
        """What each worker has loaded so far."""
        return [each.libraries for each in self._workers]

    def is_stale(self) -> bool:
        """Whether a user's code has changed on disk since its worker loaded it."""
        users = self._users_workers()
        try:
            return any(each.ask(CheckSources(), _USUAL_TIMEOUT).is_stale for each in users)
        except WorkerLost:  # A library that is overwritten crashes the process that has it mapped.
            return True

    def attempts(self, case: Case, dumps: bool = False) -> list[Attempt]:
        """One for each target, yet to be started."""
        dump = self._options.dump if dumps else ""
        return [
            Attempt(
                case,
                worker,
                target,
                self._request(case, target, dump),
                self._options.timeout or _default_timeout(case, worker) * len(self._options.fills),
                other_workers=[each for each in self._workers if each is not worker],
            )
            for worker, target in zip(self._workers, self.targets, strict=True)
        ]

    def _users_workers(self) -> list[Worker]:
        return [each for each in self._workers if is_users_file(each.backend) and each.is_running]

    def _target(self, worker: Worker) -> Target:
        chosen = RunOptions(
            backend=(worker.backend,),
            ops=self._options.ops,
            threads=(worker.threads,) if self._options.threads else (),
            isa=(worker.isa,) if worker.isa else (),
            seed=self._options.seed,
            fill=self._options.fill,
        )
        greeting = Greeting(isa=worker.isa) if self._only_lists else worker.greeting()
        threads = greeting.threads or worker.threads
        return Target(worker.backend, threads, greeting.isa, tuple(option_words(chosen)))

    def _require_gpus(self) -> None:
        for engine, worker in product(sorted(set(self._engines) - {"cpu"}), self._workers):
            try:
                gpu = worker.ask(FindGpu(gpu_index(engine)), _LONGEST_GPU_START)
            except WorkerLost as error:
                gpu = Gpu(error=str(error))
            if gpu.error is not None:
                raise InputError(f"--engine={engine} --backend={worker.backend}: {gpu.error}")
            self._gpus[engine] = gpu.name

    def _request(self, case: Case, target: Target, dump: str) -> CaseRequest:
        # Numbers alone would clash between back ends, and between runs that share the folder.
        digest = crc32(" ".join([*target.words, *case.words]).encode())
        name = f"{case.number}_{case.problem.driver}_{digest:08x}.npz"
        return CaseRequest(
            words=[*case.problem.setup_words, *case.problem.words()],
            seed=self._options.seed,
            fills=self._options.fills,
            impl_filter=case.settings.impl_filter(),
            engine=case.settings.globals.engine,
            cold_cache=str(case.settings.globals.cold_cache),
            dump=dump and str(Path(dump, name)),
            atol=case.settings.globals.atol,
            rtol=case.settings.globals.rtol,
            recheck_seconds=Budget.recheck_seconds(case.settings.measurement),
        )

    def verdict_without_running(self, case: Case) -> Verdict | None:
        measurement, settings, _ = case.settings
        if case.number < settings.start:
            return Verdict(result.SKIPPED, result.BEFORE_START)
        if measurement.mode == "L":
            return Verdict(result.LISTED)
        if reason := skip_reason(case.problem) or settings.skip_reason(measurement.times):
            return Verdict(result.SKIPPED, reason)
        needed = memory_needed(case.problem, len(self._workers) if measurement.times else 0)
        if settings.mem_check and needed > _ALWAYS_FITS and needed > machine.free_memory():
            return Verdict(result.SKIPPED, result.NOT_ENOUGH_RAM)
        return None


def _run_together(case: Case, attempts: list[Attempt]) -> None:
    for previous, attempt in pairwise([attempts[0], *attempts]):
        if attempt.is_baseline and not previous.verdict.can_be_timed:
            attempt.verdict = Verdict(result.SKIPPED)
        else:
            attempt.start()
    if case.settings.measurement.times:
        take_turns(attempts, Budget.of(case.settings.measurement))
        for attempt in attempts:
            attempt.finish()
    for attempt in attempts:
        if case.settings.globals.check_ref_impl and "ref" in attempt.verdict.impl:
            reason = "Ref Impl Not Expected"
            attempt.verdict = replace(attempt.verdict, status=result.FAILED, reason=reason)


def _after_earlier_cases(lost: Attempt, history: _History, device: str) -> Result:
    """The result of a case that killed a worker which had run other cases before.

    One of those may have caused it, by damaging the heap or leaving a workspace too small. So the
    case runs again in a fresh worker. It fails either way, but the row says which it was.
    """
    again = replace(lost, verdict=Verdict(result.EXECUTED), samples=[], timed_seconds=0, loss=None)
    _run_together(lost.case, [again])
    if again.verdict.status == result.FAILED:
        _dump_inputs(again)
        return again.result(device)
    reason = f"{lost.verdict.reason}; it does not fail alone, but did after {history}"
    lost.verdict = replace(lost.verdict, reason=reason)
    _dump_inputs(lost)
    cases = (*history.latest, lost.case)
    words = (word for case in cases for word in (*case.mode_words, *case.words))
    return replace(lost.result(device), given_words=(*lost.target.words, *words))


def _dump_inputs(attempt: Attempt) -> None:
    """A worker that has died could not save its data, so a new one draws that again."""
    if not (attempt.loss and attempt.loss.data_set and attempt.request.dump):
        return
    request = DumpInputs(attempt.request, *attempt.loss.data_set)
    try:
        note = attempt.worker.ask(request, _default_timeout(attempt.case, attempt.worker)).note
    except WorkerLost as error:
        note = f"--dump: {error}"
    attempt.verdict = attempt.verdict.with_details(note)


def _make_dump_folder(name: str) -> None:
    try:
        if name:
            Path(name).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=name).close()
    except OSError as error:
        raise InputError(f"--dump={quoted(name)}: cannot write there: {error.strerror}") from error


def _default_timeout(case: Case, worker: Worker) -> float:
    """A fixed time, plus that of a very slow kernel: 0.5 GFLOPS and 10 MB/s."""
    may_compile = is_users_file(worker.backend) or worker.backend.endswith((".json", "@compile"))
    fixed = _TIMEOUT_WITH_COMPILING if may_compile else _USUAL_TIMEOUT
    fixed += case.problem.reference_seconds()
    return fixed + case.problem.ops() / 0.5e9 + bytes_moved(case.problem) / 10e6
