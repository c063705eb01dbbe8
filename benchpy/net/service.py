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
        self._dumps: list[str] = []
        return Progress(Verdict(EXECUTED))

    def add_pass(self, request: AddPass) -> Progress:
        chain = self._chain
        self._dumps.append(request.case.dump)
        goes_on = chain.add(self._resources.for_case(request.case))
        if chain.failure:
            return Progress(_failure(*chain.failure, request.case.dump), goes_on=goes_on)
        calls = [str(chain.calls[number].checker.problem) for number in chain.added[-1].numbers]
        return Progress(self._verdict(-1), goes_on=True, calls=calls)

    def take_samples(self, request: TakeNetSamples) -> Progress:
        loop = self._loop = self._loop or self._chain.timing_loop()
        try:
            if request.warm_up:
                loop.warm_up(request.batches)
            return Progress(Verdict(EXECUTED), loop.sample(request.seconds, request.most))
        except (Exception, SystemExit) as error:
            return self._timing_failure(loop, error)

    def finish_pass(self, request: FinishPass) -> Progress:
        """The checks after timing are for the whole step, and run when the first pass finishes."""
        loop = self._loop
        assert loop
        if request.number == 0:
            try:
                loop.finish(request.case.recheck_seconds)
            except (Exception, SystemExit) as error:
                return self._timing_failure(loop, error)
        numbers, own = self._chain.added[request.number]
        floors = {number: loop.calls[number].floor_seconds for number in numbers}
        steps = [{n: max(laps[n], floors[n]) * 1000 for n in numbers} for laps in loop.laps]
        samples = [sum(each.values()) for each in steps]
        reorder_ms = min(ms - each[own] for ms, each in zip(samples, steps, strict=True))
        verdicts = [loop.verdict(loop.calls[number]) for number in numbers]
        verdict = replace(
            self._verdict(request.number),
            warnings=list(dict.fromkeys(text for each in verdicts for text in each.warnings)),
            floor_ms=sum(each.floor_ms for each in verdicts),
            threads=verdicts[0].threads,
        )
        return Progress(verdict, samples, reorder_ms=reorder_ms)

    def _timing_failure(self, loop: TimingLoop, error: BaseException) -> Progress:
        place = loop.calls.index(loop.current)
        number = next(n for n, each in enumerate(self._chain.added) if place in each.numbers)
        return Progress(_failure(loop.current.checker, error, self._dumps[number]), pass_=number)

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
