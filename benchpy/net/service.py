"""The requests about a net that a worker answers: `start`, `add` for each pass, and if all are
sound and timed, any number of `sample` and a `finish` for each pass."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from benchpy.backends.protocol import Backend
from benchpy.harness.check.context import Limits
from benchpy.harness.check.trial import Note
from benchpy.harness.timing.loop import Stopwatch
from benchpy.net.chain import Chain
from benchpy.net.layers import Layer
from benchpy.net.link import Link
from benchpy.results.result import EXECUTED, FAILED, Verdict
from benchpy.syntax.job import read_problem

Reply = dict[str, Any]


class NetService:
    def __init__(self, backend: Backend, threads: int, isa: str, note: Note) -> None:
        self._backend, self._threads, self._isa, self._note = backend, threads, isa, note

    def start(self, layers: list[tuple[list[str], bool]], seed: int, checks: bool) -> Reply:
        read = [Layer(read_problem(words), follows) for words, follows in layers]
        self._chain = Chain(self._backend, read, seed, checks, self._note)
        self._stopwatch = Stopwatch(self._chain.run)
        return {"verdict": vars(Verdict(EXECUTED))}

    def add(self, case: dict[str, Any]) -> Reply:
        chain, (option, names) = self._chain, case["impl_filter"]
        goes_on = chain.add(Limits(self._threads, self._isa, option, tuple(names)))
        if chain.culprit:
            verdict = _failure(*chain.culprit, case["dump"])
            return {"verdict": vars(verdict), "goes_on": goes_on}
        calls = [str(chain.links[number].problem) for number in chain.spans[-1][0]]
        return {"verdict": vars(self._verdict(-1)), "goes_on": True, "calls": calls}

    def sample(self, seconds: float, most: int, warm_up: bool, batches: bool) -> Reply:
        try:
            if warm_up:
                self._stopwatch.warm_up(batches)
                self._chain.steps.pop()
            samples = self._stopwatch.sample(seconds, most)
        except (Exception, SystemExit):
            assert self._chain.culprit
            place = self._chain.links.index(self._chain.culprit[0])
            number = next(n for n, (span, _) in enumerate(self._chain.spans) if place in span)
            return {"verdict": vars(_failure(*self._chain.culprit, "")), "pass": number}
        return {"verdict": vars(Verdict(EXECUTED)), "samples": samples}

    def finish(self, number: int, case: dict[str, Any]) -> Reply:
        """The milliseconds of a pass in each step, and the least that its reorders took."""
        span, own = self._chain.spans[number]
        for link in self._chain.links[span.start : span.stop]:
            try:
                link.finish_timing()
            except (Exception, SystemExit) as error:
                return {"verdict": vars(_failure(link, error, case["dump"]))}
        whole, kernel = (
            [(clock[stop] - clock[start]) * 1000 for clock in self._chain.steps]
            for start, stop in ((span.start, span.stop), (own, own + 1))
        )
        reorders = min(each - part for each, part in zip(whole, kernel, strict=True))
        return {"verdict": vars(self._verdict(number)), "samples": whole, "reorder_ms": reorders}

    def _verdict(self, number: int) -> Verdict:
        span, own = self._chain.spans[number]
        verdict = self._chain.links[own].verdict()
        if len(span) == 1:
            return verdict
        return replace(verdict, impl=verdict.impl.removesuffix("+reorder") + "+reorder")


def _failure(link: Link, error: BaseException, dump: str) -> Verdict:
    verdict = link.failure(error)
    if verdict.status != FAILED:
        return verdict
    verdict = verdict.with_details(f"in the call {link.problem}")
    return verdict.with_details(link.dump(Path(dump))) if dump else verdict
