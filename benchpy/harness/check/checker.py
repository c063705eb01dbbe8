"""The steps of a check: prepare a plan, run it, compare with the reference, give a verdict.

A single case (`Trial`) and each call of a net are both checked with these.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchpy.backends.protocol import Backend, KernelMistake, Plan
from benchpy.devices import float_mode
from benchpy.devices.clock import perf_counter
from benchpy.devices.device import Gpu, Placement
from benchpy.drivers.base.outputs import expectations, precision_of, threads_for_outputs
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.traced import TracedProblem
from benchpy.errors import Unsupported, is_from_users_code, users_traceback
from benchpy.harness.check import dump
from benchpy.harness.check.axis_names import axis_names
from benchpy.harness.check.call import CheckFailed, PreparedCall, checksum
from benchpy.harness.check.compare import ErrorTally
from benchpy.harness.check.context import ALONE, GuardedContext, Neighbours, PlainInputs, Resources
from benchpy.harness.check.dropped_result import why_dropped
from benchpy.harness.process.crash_record import Extent
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.parallel import in_parallel
from benchpy.numerics.precision import Precision
from benchpy.numerics.resolution import Resolution, Resolver, worst
from benchpy.results import result
from benchpy.results.result import Verdict
from benchpy.tensors.named_fills import DEFAULT

# Records which data set is in use and where the buffers are, in case the worker crashes.
Note = Callable[[tuple[str, int] | None, list[Extent]], None]

NOT_DETERMINISTIC = "not deterministic: two calls on the same data gave different bits"
# A GPU does not say where a fault was.
_WHERE_IT_FAULTED = {
    Placement.FLUSH_END: "the kernel reached past the end of a buffer, or wrote to an input",
    Placement.FLUSH_START: "the kernel reached before the start of a buffer, or wrote to an input",
}
_MISALIGNED = "a buffer that ends at its guard page is aligned only as far as its size is"
# How often a plan is called again to see whether it is deterministic.
_FEWEST_REPEATS, _MOST_REPEATS, _REPEAT_SECONDS = 3, 64, 0.05


class Data(NamedTuple):
    """The inputs of one check: those of the `number`-th data set of a fill."""

    inputs: Tensors
    data_set: DataSet = DataSet()
    fill: str = DEFAULT
    number: int = 0


class Checker:
    """One problem on one back end. A step that finds a fault raises; `failure` then reports it."""

    def __init__(
        self, backend: Backend, problem: Problem, resources: Resources, note: Note = lambda *_: None
    ) -> None:
        self.problem, self.resources = problem, resources
        self.backend, self._note = backend, note
        self.status = result.EXECUTED
        self.precision = precision_of(problem, resources.atol, resources.rtol)._replace(
            on_gpu=resources.engine != "cpu"
        )
        # A line that is added to a failure's details.
        self.advice = ""
        self._phases: dict[str, float] = defaultdict(float)
        self._impl = ""
        self._setup_ms: float | None = None
        self._tally = ErrorTally()
        # For each output, that of the first data set which proved something, or else the best.
        self._resolutions: dict[str, Resolution] = {}
        # The time of the latest `run`, with the back end's `reload` before it and `outputs` after.
        self.call_ms = 0.0
        # The data in use and, after a mismatch, the wrong outputs. A dump holds both.
        self._data: Data | None = None
        self._wrong_outputs: Tensors = {}
        self._returns_values = False
        # Set if a fault has left the GPU unusable for this process.
        self.has_lost_gpu = False
        self._placement = Placement.TIMING
        self._gpu: Gpu | None = None

    def fresh(self) -> "Checker":
        """Another checker for the same problem, whose steps leave this one's verdict alone."""
        return Checker(self.backend, self.problem, self.resources, self._note)

    def use(self, data: Data) -> None:
        """The following steps work on this data."""
        is_other = not self._data or self._data[2:] != data[2:]
        self._data, self._wrong_outputs = data, {}
        if is_other:
            self._note((data.fill, data.number), [])

    @property
    def data_set(self) -> DataSet:
        return self._data.data_set if self._data else DataSet()

    def prepare(
        self,
        placement: Placement,
        neighbours: Neighbours = ALONE,
        decoys: Tensors | None = None,
        strides: Mapping[str, tuple[int, ...]] = {},
    ) -> PreparedCall:
        """Make a plan. `decoys` take the place of some of the inputs."""
        assert self._data
        inputs, data_set = self._data.inputs, (self._data.fill, self._data.number)
        context = GuardedContext(
            self.problem, inputs, self.resources, placement, neighbours, strides
        )
        context.refill(decoys or {})
        start = perf_counter()
        self._note(data_set, [])
        try:
            with self.phase("create_prim"):
                plan = self.backend.prepare(
                    self.problem, PlainInputs(context, list(inputs)), context
                )
        finally:
            self._placement, self._gpu = placement, context.gpu or self._gpu
        float_mode.restore()  # Loading a library that was built with -ffast-math changes it.
        if not isinstance(plan, Plan):
            raise CheckFailed(f"prepare returned {type(plan).__name__}, not a benchpy.Plan")
        if not context.accepts(str(plan.impl)):
            raise Unsupported("Skip-impl option hit")
        self._impl, self._setup_ms = str(plan.impl), (perf_counter() - start) * 1000
        self._note(data_set, context.extents())
        return PreparedCall(self.problem, plan, context)

    def prepare_on_decoys(
        self, decoys: Tensors, fixed: Set[str], placement: Placement, neighbours: Neighbours = ALONE
    ) -> PreparedCall:
        """Make a plan for other data, call it on that, and then load the true inputs.

        If the plan cached anything from the decoys, its next call is wrong. It may process the
        `fixed` inputs while it is prepared, so those get their decoys only for the first call.
        """
        assert self._data
        early = {name: values for name, values in decoys.items() if name not in fixed}
        call = self.prepare(placement, neighbours, early)
        with self.phase("fill"):
            call.context.refill({name: decoys[name] for name in decoys.keys() & fixed})
        call.reload()
        self.run(call)
        with self.phase("fill"):
            call.context.refill({name: self._data.inputs[name] for name in decoys})
            call.context.fill_outputs_with_junk()
        call.reload()
        return call

    def run(self, call: PreparedCall) -> Tensors:
        start = perf_counter()
        with self.phase("execute"):
            call.run()
        seconds, outputs = perf_counter() - start, call.outputs()
        self._returns_values = call.returns_values
        self.call_ms = (call.reload_seconds + seconds + call.outputs_seconds) * 1000
        return outputs

    def require_deterministic(self, call: PreparedCall, outputs: Tensors) -> None:
        """With `--attr-deterministic`, call the plan again: each call must give the same bits."""
        if not self.problem.attributes.deterministic:
            return
        first, deadline = checksum(outputs), perf_counter() + _REPEAT_SECONDS
        for number in range(_MOST_REPEATS):
            if number >= _FEWEST_REPEATS and perf_counter() > deadline:
                return
            with self.phase("execute"):
                if not call.restore_and_run():
                    call.run()
            if checksum(call.outputs()) != first:
                raise CheckFailed(NOT_DETERMINISTIC)

    def compare(self, candidates: Mapping[str, Tensors], counts: bool = True) -> None:
        """Compare sets of outputs with one pass of the reference. Raise at the first wrong set.

        Each set's key is the reason that is reported if it is wrong. Outputs that pass go into the
        verdict's figures only if the comparison `counts`.
        """
        assert self._data
        if len(candidates) > 1 and isinstance(self.problem, TracedProblem):
            for reason, outputs in candidates.items():  # Their expectations may differ.
                self.compare({reason: outputs}, counts)
            return
        resolves = counts and (not self._resolutions or self._resolution.doubt)

        def new_tallies() -> dict[str, ErrorTally]:
            return {x: ErrorTally(resolver=Resolver() if resolves else None) for x in candidates}

        found = new_tallies()
        comparing, specs = self._phases["compare"], self.problem.tensors()
        threads = threads_for_outputs(self.problem)

        def add(expected: Expectation, tallies: Mapping[str, ErrorTally]) -> None:
            names = axis_names(self.problem, specs[expected.output])
            for reason, outputs in candidates.items():
                tallies[reason].add(expected, outputs[expected.output], names)

        def tried(expected: Expectation) -> tuple[Expectation, dict[str, ErrorTally] | None]:
            """With several threads, each piece is first compared by itself."""
            if threads == 1:
                return expected, None
            add(expected, own := new_tallies())
            return expected, None if any(each.errors for each in own.values()) else own

        # Infinities and NaN are answers like any other.
        with self.phase("compute_ref"), np.errstate(all="ignore"):
            pieces = self.expectations(self.precision, next(iter(candidates.values())))
            for expected, passed in in_parallel(tried, pieces, threads):
                with self.phase("compare"):
                    for reason, tally in (passed or {}).items():
                        found[reason].include(tally)
                    if not passed:
                        add(expected, found)
        self._phases["compute_ref"] -= self._phases["compare"] - comparing
        for reason, outputs in candidates.items():
            assert found[reason].total == sum(each.size for each in outputs.values()), "unchecked"
            if found[reason].errors:
                self._tally, self._wrong_outputs = found[reason], outputs
                if self._returns_values and not reason:
                    reason = why_dropped(self.problem, self._data.inputs, outputs)
                raise CheckFailed(reason)
            if counts:
                self._include(found[reason])

    def _include(self, passed: ErrorTally) -> None:
        resolutions = passed.resolver.by_output() if passed.resolver else {}
        for name, found in resolutions.items():
            known = self._resolutions.setdefault(name, found)
            if known.doubt and found.share < known.share:
                self._resolutions[name] = found
        self._tally.include(passed)

    def expectations(self, precision: Precision, outputs: Tensors) -> Iterator[Expectation]:
        assert self._data
        data = self._data
        return expectations(self.problem, data.data_set, data.inputs, precision, outputs)

    @property
    def wrong_outputs(self) -> Tensors:
        """The outputs that did not match the reference, if that is why the check failed."""
        return self._wrong_outputs

    def mark_passed(self) -> None:
        """Or mistrusted, if no data set could have shown a gross error in one of the outputs."""
        self.status = result.MISTRUSTED if self._resolution.doubt else result.PASSED

    @property
    def _resolution(self) -> Resolution:
        return worst(self._resolutions.values())

    def verdict(self, status: str = "", reason: str = "", details: str = "") -> Verdict:
        status = status or self.status
        is_checked = status in (result.PASSED, result.MISTRUSTED) and self._tally.total
        if status == result.MISTRUSTED:
            reason = reason or self._resolution.doubt
        tally, report = self._tally, self._tally.report()
        if status == result.FAILED and self._data:
            reason = result.with_fill(reason, self._data.fill)
            if tally.errors and self._data.data_set.hint:
                report += f"\n{self._data.data_set.hint}"
            report += f"\n{self.advice}" if self.advice else ""
            if self.problem.names_data_sets and self.data_set.name and (reason or tally.errors):
                reason = "; ".join(filter(None, (reason, f"data set: {self.data_set.name}")))
        return Verdict(
            status,
            reason,
            self._impl,
            tally.errors,
            tally.total,
            tally.error_ratio if tally.total else None,
            details or report,
            self._setup_ms,
            dict(self._phases),
            resolution=self._resolution.share if is_checked else None,
        )

    def failure(self, error: BaseException) -> Verdict:
        """The verdict after a step has raised."""
        float_mode.restore()
        if self._gpu and (fault := self._gpu.fault()):
            self.has_lost_gpu = True
            hint = _WHERE_IT_FAULTED.get(self._placement, "") if "illegal" in fault else ""
            hint = _MISALIGNED if "misaligned" in fault else hint
            return self.verdict(result.FAILED, f"crashed on the GPU: {fault}", hint)
        if self._gpu and self._gpu.is_out_of_memory(error):
            return self.verdict(result.SKIPPED, result.NOT_ENOUGH_GPU_MEMORY)
        if isinstance(error, CheckFailed | KernelMistake):
            return self.verdict(result.FAILED, str(error))
        if isinstance(error, Unsupported):
            return self.verdict(result.SKIPPED, str(error) or "Case not supported")
        if isinstance(error, MemoryError) and not is_from_users_code(error):
            return self.verdict(result.SKIPPED, result.NOT_ENOUGH_RAM)
        reason = f"{type(error).__name__}: {error}".removesuffix(": ")
        return self.verdict(result.FAILED, reason, users_traceback(error))

    def dump(self, path: Path) -> str:
        """Save the data in use. Return a line that says where, or why that failed."""
        if not (data := self._data) or not data.inputs:
            return ""
        pieces = self.expectations(self.precision, self._wrong_outputs)
        return dump.save(path, self.problem, data.inputs, pieces, self._wrong_outputs)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Count the block's time towards one of the totals at the end of a run."""
        start = perf_counter()
        yield
        self._phases[name] += perf_counter() - start
