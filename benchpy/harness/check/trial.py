"""One problem on one back end, inside a worker: fill, prepare, run, compare."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from benchpy.backends.protocol import Backend, Plan
from benchpy.drivers.base.inputs import data_sets, fixed_inputs
from benchpy.drivers.base.outputs import expectations
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported, users_traceback
from benchpy.harness.check import dump
from benchpy.harness.check.compare import ErrorTally
from benchpy.harness.check.context import ALONE, GuardedContext, Limits, Neighbours, PlainInputs
from benchpy.harness.process.crash_record import Extent
from benchpy.harness.timing.cold_cache import evictor
from benchpy.harness.timing.loop import Stopwatch
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.expectation import Tensors
from benchpy.results import result
from benchpy.results.result import Verdict
from benchpy.syntax.cold_cache import ColdCache
from benchpy.tensors.dtypes import Array, numpy_type
from benchpy.tensors.memory import Placement, same_bits
from benchpy.tensors.named_fills import DEFAULT

_CHECK_PLACEMENTS = (Placement.FLUSH_START, Placement.FLUSH_END)
_SECOND_CALL = "wrong on a second call with other data"
# Past this size a tensor backwards is other data enough, and takes no memory.
_LARGEST_DRAWN_DECOY = 1 << 16

Note = Callable[[tuple[str, int] | None, list[Extent]], None]


class CheckFailed(Exception):
    """The kernel failed; the message is the reason, if the mismatches need one."""


class Data(NamedTuple):
    fill: str
    number: int
    data_set: DataSet
    inputs: Tensors


class _Prepared(NamedTuple):
    plan: Plan
    context: GuardedContext


class Trial:
    """Each step returns the status so far or raises; `verdict` and `failure` report either."""

    def __init__(
        self,
        backend: Backend,
        problem: Problem,
        limits: Limits,
        seed: int,
        fills: Sequence[str] = (DEFAULT,),
        note: Note = lambda *_: None,
    ) -> None:
        self._backend, self.problem, self._limits, self._seed = backend, problem, limits, seed
        self._fills, self._note = fills, note
        self._specs = problem.tensors()
        self._outputs = {name: s for name, s in self._specs.items() if s.role.is_written}
        self._phases: dict[str, float] = defaultdict(float)
        self._impl = ""
        self._setup_ms: float | None = None
        self._status = result.EXECUTED
        self._comparison: ErrorTally | None = None
        # The first data set, which timing uses too, and the outputs that passed on it.
        self._first: Data | None = None
        self._checked_outputs: Tensors = {}
        # What a failure is about.
        self._data: Data | None = None
        self._suspect_outputs: Tensors = {}
        self._timed: _Prepared | None = None

    def initialize(self) -> None:
        self._prepare(self.fill(), Placement.FLUSH_END)
        self._status = result.INITIALIZED

    def execute(self) -> None:
        self._run(self._prepare(self.fill(), Placement.FLUSH_END))

    def check(self) -> None:
        """The first data set meets a guard page at either end, and a plan that was used before."""
        self._start_check()
        second_call = self._second_call(self.fill())
        for fill in self._fills:
            for number in range(len(data_sets(self.problem, fill))):
                inputs = self.fill(fill, number)
                outputs = self._run(self._prepare(inputs, _CHECK_PLACEMENTS[number % 2]))
                candidates = {"": outputs}
                if second_call and not _are_same(second_call, outputs):
                    candidates[_SECOND_CALL] = second_call
                second_call = {}
                self._compare(candidates)
                self._checked_outputs = self._checked_outputs or outputs
        self._pass_check()

    def check_repeatable(self) -> None:
        for fill in self._fills:
            inputs = self.fill(fill)
            first, second = (self._run(self._prepare(inputs, each)) for each in _CHECK_PLACEMENTS)
            for name in self._outputs:
                if not same_bits(first[name], second[name]):
                    raise CheckFailed(f"{name} differs between two runs")
        self._status = result.PASSED

    def start_timing(self, cold_cache: ColdCache) -> Stopwatch:
        plan, context = self._timed = self._prepare(self.fill(), Placement.TIMING)
        return Stopwatch(plan.run, plan.time_calls, evictor(cold_cache, context))

    def finish_timing(self) -> None:
        """The plan that was timed is not the one that was checked, so check what it left."""
        assert self._timed
        plan, context = self._timed
        if self._checked_outputs and context.restore_overwritten():
            plan.reload()
            plan.run()
        outputs = self._collect(self._timed)
        if self._checked_outputs and not _are_same(outputs, self._checked_outputs):
            self._compare({"wrong after timing": outputs})

    def fill(self, fill: str = "", number: int = 0) -> Tensors:
        """Make a data set the current one; by default, the first."""
        key = fill or self._fills[0], number
        self._data, self._suspect_outputs = None, {}
        self._note(key, [])
        if self._first and self._first[:2] == key:
            self._data = self._first
        else:
            data_set = data_sets(self.problem, key[0])[number]
            with self._phase("fill"):
                self._data = Data(*key, data_set, data_set.inputs(self._specs, self._seed, number))
            self._first = self._first or self._data
        return self._data.inputs

    def dump(self, path: Path) -> str:
        if not self._data:
            return ""
        return dump.save(path, self.problem, *self._data[2:], self._suspect_outputs)

    def verdict(self, status: str = "", reason: str = "", details: str = "") -> Verdict:
        found = self._comparison or ErrorTally()
        if status == result.FAILED and self._data:
            reason = result.with_fill(reason, self._data.fill)
        return Verdict(
            status or self._status,
            reason,
            self._impl,
            found.errors,
            found.total,
            found.error_ratio if found.total else None,
            details or found.report(),
            self._setup_ms,
            dict(self._phases),
        )

    def failure(self, error: BaseException) -> Verdict:
        if isinstance(error, CheckFailed):
            return self.verdict(result.FAILED, str(error))
        if isinstance(error, Unsupported):
            return self.verdict(result.SKIPPED, str(error) or "Case not supported")
        if isinstance(error, MemoryError):
            return self.verdict(result.SKIPPED, result.NOT_ENOUGH_RAM)
        reason = f"{type(error).__name__}: {error}".removesuffix(": ")
        return self.verdict(result.FAILED, reason, users_traceback(error))

    def _start_check(self) -> None:
        self._comparison = ErrorTally()

    def _pass_check(self) -> None:
        assert self._comparison
        says_nothing = self._comparison.total and self._comparison.zeros_would_pass
        self._status = result.MISTRUSTED if says_nothing else result.PASSED

    def _second_call(self, inputs: Tensors) -> Tensors:
        """The outputs of a plan that was made for other data, and called on it once.

        They need no reference of their own, while whatever the plan kept spoils them.
        """
        decoys, fixed = self._decoys(inputs), fixed_inputs(self.problem)
        prepared = self._prepare(decoys | {n: inputs[n] for n in fixed}, Placement.FLUSH_END)
        plan, context = prepared
        for values in ({name: decoys[name] for name in fixed}, inputs):
            with self._phase("fill"):
                context.refill(values)
                if values is inputs:
                    context.spoil_outputs()
            plan.reload()
            outputs = self._run(prepared)
        return outputs

    def _decoys(self, inputs: Tensors) -> dict[str, Array]:
        assert self._data
        if all(values.size <= _LARGEST_DRAWN_DECOY for values in inputs.values()):
            return self._data.data_set.inputs(self._specs, self._seed + 1, 0)
        return {name: np.flip(values) for name, values in inputs.items()}

    def _prepare(
        self, inputs: Tensors, placement: Placement, neighbours: Neighbours = ALONE
    ) -> _Prepared:
        assert self._data
        context = GuardedContext(self.problem, inputs, self._limits, placement, neighbours)
        start = perf_counter()
        self._note(self._data[:2], [])
        with self._phase("create_prim"):
            plan = self._backend.prepare(self.problem, PlainInputs(context, list(inputs)), context)
        if not isinstance(plan, Plan):
            raise CheckFailed(f"prepare returned {type(plan).__name__}, not a benchpy.Plan")
        if not context.accepts(str(plan.impl)):
            raise Unsupported("Skip-impl option hit")
        self._impl, self._setup_ms = str(plan.impl), (perf_counter() - start) * 1000
        self._note(self._data[:2], context.extents())
        return _Prepared(plan, context)

    def _run(self, prepared: _Prepared) -> Tensors:
        with self._phase("execute"):
            prepared.plan.run()
        return self._collect(prepared)

    def _collect(self, prepared: _Prepared) -> Tensors:
        for damage in prepared.context.damage():
            raise CheckFailed(damage)
        given, outputs = prepared.plan.outputs(), {}
        for name, spec in self._outputs.items():
            if name not in given:
                raise CheckFailed(f"the back end gave no {name}")
            got = outputs[name] = np.asarray(given[name])
            if (got.shape, got.dtype) != (spec.shape, numpy_type(spec.dtype)):
                raise CheckFailed(
                    f"{name} is {got.dtype} {got.shape}, not {spec.dtype} {spec.shape}"
                )
            # The back end's own memory may serve its next plan too.
            outputs[name] = got if prepared.context.holds(got) else got.copy()
        return outputs

    def _compare(self, candidates: dict[str, Tensors]) -> None:
        """Against one pass of the reference. Each set of outputs has the reason for its failure."""
        assert self._comparison and self._data
        found = {reason: ErrorTally() for reason in candidates}
        comparing = self._phases["compare"]
        # Infinities and NaN are answers like any other.
        with self._phase("compute_ref"), np.errstate(all="ignore"):
            for expected in expectations(self.problem, *self._data[2:]):
                with self._phase("compare"):
                    for reason, outputs in candidates.items():
                        found[reason].add(expected, outputs[expected.output])
        self._phases["compute_ref"] -= self._phases["compare"] - comparing
        for reason, outputs in candidates.items():
            assert found[reason].total == sum(each.size for each in outputs.values()), "unchecked"
            if found[reason].errors:
                self._comparison, self._suspect_outputs = found[reason], outputs
                raise CheckFailed(reason)
            self._comparison.include(found[reason])

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self._phases[name] += perf_counter() - start


def _are_same(first: Tensors, second: Tensors) -> bool:
    return all(same_bits(first[name], second[name]) for name in first)
