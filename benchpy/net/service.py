"""How a worker answers the requests about a net."""

from dataclasses import replace
from pathlib import Path

from benchpy.backends.protocol import Backend
from benchpy.harness.check.checker import Checker, Note
from benchpy.harness.check.context import Resources
from benchpy.harness.process.messages import AddPass, FinishPass, Progress, StartNet, TakeNetSamples
from benchpy.harness.timing.loop import TimingLoop
from benchpy.net.chain import Chain
from benchpy.net.layers import Layer
from benchpy.results.result import EXECUTED, FAILED, Verdict
from benchpy.syntax.job import read_problem


class NetService:
    def __init__(self, backend: Backend, resources: Resources, note: Note) -> None:
        self._backend, self._resources, self._note = backend, resources, note

    def start(self, request: StartNet) -> Progress:
        layers = [Layer(read_problem(words), any_layout) for words, any_layout in request.layers]
        self._chain = Chain(self._backend, layers, request.seed, request.checks, self._note)
        self._loop: TimingLoop | None = None
        return Progress(Verdict(EXECUTED))

    def add_pass(self, request: AddPass) -> Progress:
        chain = self._chain
        goes_on = chain.add(self._resources.for_case(request.case))
        if chain.failure:
            return Progress(_failure(*chain.failure, request.case.dump), goes_on=goes_on)
        calls = [str(chain.calls[number].checker.problem) for number in chain.added[-1].numbers]
        return Progress(self._verdict(-1), goes_on=True, calls=calls)

    def take_samples(self, request: TakeNetSamples) -> Progress:
        chain = self._chain
        plans = [call.prepared.plan for call in chain.calls]
        loop = self._loop = self._loop or TimingLoop(self._resources.device, plans)
        try:
            if request.warm_up:
                loop.warm_up(request.batches)
            return Progress(Verdict(EXECUTED), loop.sample(request.seconds, request.most))
        except (Exception, SystemExit) as error:
            number = next(n for n, each in enumerate(chain.added) if loop.current in each.numbers)
            return Progress(_failure(chain.calls[loop.current].checker, error, ""), pass_=number)

    def finish_pass(self, request: FinishPass) -> Progress:
        assert self._loop
        numbers, own = self._chain.added[request.number]
        for call in self._chain.calls[numbers.start : numbers.stop]:
            try:
                call.finish_timing()
            except (Exception, SystemExit) as error:
                return Progress(_failure(call.checker, error, request.case.dump))
        laps = self._loop.laps
        samples = [sum(each[numbers.start : numbers.stop]) * 1000 for each in laps]
        reorder_ms = min(ms - each[own] * 1000 for ms, each in zip(samples, laps, strict=True))
        return Progress(self._verdict(request.number), samples, reorder_ms=reorder_ms)

    def _verdict(self, number: int) -> Verdict:
        numbers, own = self._chain.added[number]
        verdict = self._chain.calls[own].checker.verdict()
        if len(numbers) == 1:
            return verdict
        return replace(verdict, impl=verdict.impl.removesuffix("+reorder") + "+reorder")


def _failure(checker: Checker, error: BaseException, dump: str) -> Verdict:
    verdict = checker.failure(error)
    if verdict.status != FAILED:
        return verdict
    verdict = verdict.with_details(f"in the call {checker.problem}")
    return verdict.with_details(checker.dump(Path(dump))) if dump else verdict
