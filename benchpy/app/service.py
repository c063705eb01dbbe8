"""How a worker answers each request."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from benchpy.backends.protocol import Backend
from benchpy.errors import InputError
from benchpy.harness.check.checker import Checker
from benchpy.harness.check.context import Resources
from benchpy.harness.process import messages
from benchpy.harness.process.crash_record import CrashRecord
from benchpy.harness.process.libraries import loaded_libraries
from benchpy.harness.process.loaded_files import LoadedFiles
from benchpy.harness.process.messages import CaseRequest, Progress
from benchpy.harness.timing.loop import TimingLoop
from benchpy.harness.trial import Trial
from benchpy.net.service import NetService
from benchpy.results.result import FAILED, SKIPPED, Verdict
from benchpy.syntax.cold_cache import COLD_CACHE
from benchpy.syntax.job import read_problem

# What each mode does before any timing.
_FIRST_STEPS = {
    "": Trial.check,
    "C": Trial.check,
    "CP": Trial.check,
    "B": Trial.check_repeatable,
    "I": Trial.initialize,
    "R": Trial.execute,
}


class Service:
    def __init__(self, backend: Backend, threads: int, isa: str, crash_record: int) -> None:
        self._backend, self._resources = backend, Resources(threads, isa)
        self._crash_record = CrashRecord(crash_record)
        self._crash_record.catch_faults()
        self._loaded_files = LoadedFiles()
        self._drivers_run: set[str] = set()
        self._trial: Trial | None = None
        self._loop: TimingLoop | None = None
        net = NetService(backend, self._resources, self._crash_record.note)
        self._handlers: dict[type, Callable[[Any], object]] = {
            messages.Start: self._start,
            messages.TakeSamples: self._take_samples,
            messages.Finish: self._finish,
            messages.DumpInputs: self._dump_inputs,
            messages.FindGpu: self._find_gpu,
            messages.MeasureMachine: self._measure_machine,
            messages.MeasureGpu: self._measure_gpu,
            messages.CheckSources: self._check_sources,
            messages.StartNet: net.start,
            messages.AddPass: net.add_pass,
            messages.TakeNetSamples: net.take_samples,
            messages.FinishPass: net.finish_pass,
        }

    def answer(self, request: messages.Request[Any]) -> object:
        return self._handlers[type(request)](request)

    def _start(self, request: messages.Start) -> Progress:
        case = request.case
        try:
            self._loop, self._trial, self._case = None, self._new_trial(case), case
        except InputError as error:  # A later benchpy sent it.
            return Progress(Verdict(SKIPPED, f"Unknown to this benchpy: {error}"))

        def begin(trial: Trial) -> None:
            if request.mode in _FIRST_STEPS:
                _FIRST_STEPS[request.mode](trial)
            if request.timed:
                self._loop = trial.start_timing(COLD_CACHE.read(case.cold_cache), case.evidence)

        driver = self._trial.checker.problem.driver
        progress = self._progress_after(begin, is_last=not request.timed)
        if driver in self._drivers_run or progress.verdict.status == SKIPPED:
            return progress
        # A back end may load its library only now. Looking takes longer than a small case does.
        self._drivers_run.add(driver)
        return replace(progress, libraries=loaded_libraries())

    def _take_samples(self, request: messages.TakeSamples) -> Progress:
        samples: list[float] = []

        def measure(_: Trial) -> None:
            assert self._loop
            if request.warm_up:
                self._loop.warm_up(request.batches)
            samples.extend(self._loop.sample(request.seconds, request.most))

        return replace(self._progress_after(measure, is_last=False), samples=samples)

    def _finish(self, _: messages.Finish) -> Progress:
        def finish(_: Trial) -> None:
            assert self._loop
            self._loop.finish(self._case.recheck_seconds)

        return self._progress_after(finish, is_last=True)

    def _check_sources(self, _: messages.CheckSources) -> messages.Staleness:
        return messages.Staleness(self._loaded_files.have_changed())

    def _dump_inputs(self, request: messages.DumpInputs) -> messages.Dumped:
        trial = self._new_trial(request.case)
        trial.use_data(request.fill, request.number)
        return messages.Dumped(trial.checker.dump(Path(request.case.dump)))

    def _find_gpu(self, request: messages.FindGpu) -> messages.Gpu:
        try:
            return messages.Gpu(str(self._backend.find_gpu(request.index)))
        except Exception as error:
            return messages.Gpu(error=str(error))

    def _measure_machine(self, request: messages.MeasureMachine) -> messages.PeakRates:
        from benchpy.harness.timing import ceilings  # Loads our kernels, and with them OpenMP.

        threads, isa = self._resources.threads, self._resources.isa
        copies = [ceilings.copy_gbps(isa, threads, each) for each in request.copy_bytes]
        return messages.PeakRates(ceilings.gflops(isa, threads), copies)

    def _measure_gpu(self, request: messages.MeasureGpu) -> messages.PeakRates:
        from benchpy.devices.cuda import peaks, use_gpu  # The first of these needs PyTorch.

        gpu = use_gpu(request.index)
        copies = [peaks.copy_gbps(gpu, each) for each in request.copy_bytes]
        return messages.PeakRates(peaks.gflops(gpu, request.dtype), copies)

    def _new_trial(self, case: CaseRequest) -> Trial:
        resources = self._resources.for_case(case)
        if case.words[0] == "eval":
            problem = import_module("benchpy.evaluation.command").read_problem(tuple(case.words))
        else:
            problem = read_problem(case.words)
        checker = Checker(self._backend, problem, resources, self._crash_record.note)
        return Trial(checker, case.seed, case.fills)

    def _progress_after(self, step: Callable[[Trial], None], is_last: bool) -> Progress:
        assert self._trial
        checker = self._trial.checker
        try:
            step(self._trial)
            verdict = self._loop.verdict(self._loop.calls[0]) if self._loop else checker.verdict()
        except (Exception, SystemExit) as error:
            verdict = checker.failure(error)
        if self._case.dump and verdict.status == FAILED:
            verdict = verdict.with_details(checker.dump(Path(self._case.dump)))
        if is_last or not verdict.can_be_timed:
            self._trial = self._loop = None
        return Progress(verdict, must_restart=checker.has_lost_gpu)
