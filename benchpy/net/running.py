"""Takes a net through every back end: pass by pass for the check, and whole for the timing."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from benchpy.devices import machine
from benchpy.drivers.base.sizes import memory_needed
from benchpy.harness.attempt import Attempt, take_turns
from benchpy.harness.process.messages import AddPass, FinishPass, StartNet, TakeNetSamples
from benchpy.harness.runner import Runner
from benchpy.harness.timing.budget import Budget
from benchpy.net.reading import Net
from benchpy.results import result
from benchpy.results.result import Result, Verdict
from benchpy.syntax.case import Case

# A step has more calls that noise can hit than a single problem has.
_BRIEF_BUDGET = Budget(0.3, 3)
_AFTER_A_STOP = Verdict(result.SKIPPED, "an earlier pass gave no input")


@dataclass
class NetRun:
    """A net on one back end."""

    passes: list[Attempt]
    step: Attempt = field(init=False)
    # The problems that a step runs, with the layouts that the back end chose.
    calls: list[str] = field(default_factory=list)
    reorder_ms: float = 0.0
    goes_on: bool = True

    def __post_init__(self) -> None:
        timeout = sum(each.timeout for each in self.passes)
        self.step = replace(self.passes[0], timeout=timeout, samples=[], sampling=TakeNetSamples)

    @property
    def can_be_timed(self) -> bool:
        return all(each.verdict.can_be_timed for each in (self.step, *self.passes))


def new_runs(net: Net, runner: Runner) -> list[NetRun]:
    attempts = [runner.attempts(case, dumps=True) for case in net.cases]
    return [NetRun(list(each)) for each in zip(*attempts, strict=True)]


def run_net(net: Net, runs: list[NetRun], runner: Runner, begin: Callable[[Case], None]) -> None:
    """`begin` is called before each pass."""
    measurement = net.cases[0].settings.measurement
    layers = [(each.problem.words(), each.takes_any_layout) for each in net.layers]
    for run in runs:
        if refusal := _refusal(net, run.step, len(runs)):
            for attempt in run.passes:
                attempt.verdict = refusal
        else:
            seed = net.job.options.seed
            run.step.ask(StartNet(layers, seed, measurement.checks))
    runnable = [run for run in runs if run.can_be_timed]
    for number, case in enumerate(net.cases):
        begin(case)
        for run in runnable:
            _add(run, run.passes[number], runner.verdict_without_running(case))
    if measurement.times:
        budget = _BRIEF_BUDGET if measurement.is_brief else Budget.of(measurement)
        timed = [run for run in runs if run.can_be_timed]
        take_turns([run.step for run in timed], budget)
        for run in timed:
            _finish(run)


def results_of(runs: list[NetRun]) -> list[list[Result]]:
    """For each pass that has run, one result for each back end."""
    by_pass = zip(*(run.passes for run in runs), strict=True)
    return [[attempt.result() for attempt in each] for each in by_pass if all(map(_is_done, each))]


def _is_done(attempt: Attempt) -> bool:
    return bool(attempt.elapsed) or not attempt.verdict.can_be_timed


def _refusal(net: Net, step: Attempt, backends: int) -> Verdict | None:
    if net.job.only_lists:
        return Verdict(result.LISTED)
    # Every back end holds each tensor, and perhaps a reordered copy. One check runs at a time.
    held = sum(
        spec.padded_bytes
        for case, each in zip(net.cases, net.passes, strict=True)
        for name, spec in case.problem.tensors().items()
        if spec.role.is_written or not (each.is_backward or name == "src")
    )
    needed = 2 * backends * held + max(memory_needed(case.problem, 0) for case in net.cases)
    if net.cases[0].settings.globals.mem_check and needed > machine.free_memory():
        return Verdict(result.SKIPPED, result.NOT_ENOUGH_RAM)
    return None


def _add(run: NetRun, attempt: Attempt, refusal: Verdict | None) -> None:
    if refusal or not run.goes_on:
        attempt.verdict, run.goes_on = refusal or _AFTER_A_STOP, False
        return
    reply = attempt.ask(AddPass(attempt.request))
    run.goes_on = reply.goes_on
    run.calls += reply.calls


def _finish(run: NetRun) -> None:
    # After an exception the worker says which pass raised it. After a crash nobody knows.
    if (reply := run.step.latest_reply) and reply.pass_ is not None:
        run.passes[reply.pass_].verdict = run.step.verdict
        return
    for number, attempt in enumerate(run.passes):
        if not run.step.verdict.can_be_timed:
            reason = f"while the step was timed: {run.step.verdict.reason}"
            attempt.verdict = replace(run.step.verdict, reason=reason, impl=attempt.verdict.impl)
            continue
        checked, request = attempt.verdict, FinishPass(number, attempt.request)
        reply = attempt.ask(
            request, run.step.timeout + sum(each.finishing_seconds for each in run.passes)
        )
        if reply.pass_ is not None:
            attempt.verdict = checked
            run.passes[reply.pass_].verdict = run.step.verdict = reply.verdict
            return
        attempt.samples = reply.samples
        run.reorder_ms += reply.reorder_ms
        if attempt.loss:
            run.step.verdict = attempt.verdict
    if run.can_be_timed and any(each.verdict.floor_ms for each in run.passes):
        least = sum(min(each.samples) for each in run.passes)
        run.step.samples = [max(each, least) for each in run.step.samples]
