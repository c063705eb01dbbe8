"""One problem on one back end, inside a worker: fill, prepare, run, compare."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from traceback import format_exception

import numpy as np

from benchpy.backends.protocol import Backend, Plan
from benchpy.drivers.problem import Problem, Tensors
from benchpy.errors import Unsupported
from benchpy.harness import result
from benchpy.harness.compare import Comparison
from benchpy.harness.context import GuardedContext, Limits
from benchpy.harness.result import Verdict
from benchpy.harness.timing import Stopwatch
from benchpy.tensors.dtypes import numpy_type
from benchpy.tensors.memory import Placement

_CHECK_PLACEMENTS = (Placement.FLUSH_END, Placement.FLUSH_START)


class Wrong(Exception):
    """The kernel failed; the message is the reason, if the mismatches need one."""


class Trial:
    """Each step returns the status so far or raises; `verdict` and `failure` report either."""

    def __init__(self, backend: Backend, problem: Problem, limits: Limits, seed: int) -> None:
        self._backend, self._problem, self._limits, self._seed = backend, problem, limits, seed
        self._specs = problem.tensors()
        self._data_sets = problem.data_sets()
        self._outputs = {name: s for name, s in self._specs.items() if s.role.is_written}
        self._phases: dict[str, float] = defaultdict(float)
        self._impl = ""
        self._setup_ms: float | None = None
        self._status = result.EXECUTED
        self._comparison: Comparison | None = None
        # Of the first data set, which timing uses too.
        self._first_inputs: Tensors = {}
        self._checked_outputs: Tensors = {}
        self._timed: tuple[Plan, GuardedContext] | None = None

    def initialize(self) -> None:
        self._prepare(self._fill(0), Placement.FLUSH_END)
        self._status = result.INITIALIZED

    def execute(self) -> None:
        self._run(*self._prepare(self._fill(0), Placement.FLUSH_END))

    def check(self) -> None:
        self._comparison = Comparison()
        for number, data_set in enumerate(self._data_sets):
            inputs = self._fill(number)
            outputs = self._run(*self._prepare(inputs, _CHECK_PLACEMENTS[number % 2]))
            self._compare(inputs, outputs, data_set.exact)
            self._checked_outputs = self._checked_outputs or outputs
        says_nothing = self._comparison.total and self._comparison.zeros_would_pass
        self._status = result.MISTRUSTED if says_nothing else result.PASSED

    def check_repeatable(self) -> None:
        inputs = self._fill(0)
        first, second = (self._run(*self._prepare(inputs, each)) for each in _CHECK_PLACEMENTS)
        for name in self._outputs:
            if first[name].tobytes() != second[name].tobytes():
                raise Wrong(f"{name} differs between two runs")
        self._status = result.PASSED

    def start_timing(self) -> Stopwatch:
        self._timed = self._prepare(self._fill(0), Placement.TIMING)
        return Stopwatch(self._timed[0].run)

    def finish_timing(self) -> None:
        """The plan that was timed is not the one that was checked, so check what it left."""
        assert self._timed
        (plan, context), checked = self._timed, self._checked_outputs
        if checked and context.restore_overwritten():
            plan.run()
        outputs = self._collect(plan, context)
        if checked and not all(np.array_equal(outputs[name], checked[name]) for name in checked):
            self._comparison = Comparison()
            self._compare(self._fill(0), outputs, self._data_sets[0].exact, "wrong after timing")

    def verdict(self, status: str = "", reason: str = "", details: str = "") -> Verdict:
        found = self._comparison or Comparison()
        return Verdict(
            status or self._status,
            reason,
            self._impl,
            found.errors,
            found.total,
            found.error_ratio if found.total else None,
            details or "\n".join(map(str, found.worst)),
            self._setup_ms,
            dict(self._phases),
        )

    def failure(self, error: Exception) -> Verdict:
        if isinstance(error, Wrong):
            return self.verdict(result.FAILED, str(error))
        if isinstance(error, Unsupported):
            return self.verdict(result.SKIPPED, str(error) or "Case not supported")
        if isinstance(error, MemoryError):
            return self.verdict(result.SKIPPED, result.NOT_ENOUGH_RAM)
        reason = f"{type(error).__name__}: {error}".removesuffix(": ")
        return self.verdict(result.FAILED, reason, "".join(format_exception(error)).rstrip())

    def _fill(self, number: int) -> Tensors:
        if number == 0 and self._first_inputs:
            return self._first_inputs
        with self._phase("fill"):
            inputs = self._data_sets[number].inputs(self._specs, self._seed, number)
        for values in inputs.values():
            values.flags.writeable = False
        self._first_inputs = self._first_inputs or inputs
        return inputs

    def _prepare(self, inputs: Tensors, placement: Placement) -> tuple[Plan, GuardedContext]:
        context = GuardedContext(self._problem, inputs, self._limits, placement)
        start = perf_counter()
        with self._phase("create_prim"):
            plan = self._backend.prepare(self._problem, dict(inputs), context)
        if not context.accepts(plan.impl):
            raise Unsupported("Skip-impl option hit")
        self._impl, self._setup_ms = str(plan.impl), (perf_counter() - start) * 1000
        return plan, context

    def _run(self, plan: Plan, context: GuardedContext) -> Tensors:
        with self._phase("execute"):
            plan.run()
        return self._collect(plan, context)

    def _collect(self, plan: Plan, context: GuardedContext) -> Tensors:
        for damage in context.damage():
            raise Wrong(damage)
        outputs = plan.outputs()
        for name, spec in self._outputs.items():
            if name not in outputs:
                raise Wrong(f"the back end gave no {name}")
            got = outputs[name]
            if (got.shape, got.dtype) != (spec.shape, numpy_type(spec.dtype)):
                raise Wrong(f"{name} is {got.dtype} {got.shape}, not {spec.dtype} {spec.shape}")
        return {name: outputs[name] for name in self._outputs}

    def _compare(self, inputs: Tensors, outputs: Tensors, exact: bool, reason: str = "") -> None:
        assert self._comparison
        before, comparing = self._comparison.total, self._phases["compare"]
        # Infinities and NaN are answers like any other.
        with self._phase("compute_ref"), np.errstate(all="ignore"):
            for expected in self._problem.expect(inputs, exact):
                with self._phase("compare"):
                    self._comparison.add(expected, outputs[expected.output])
        self._phases["compute_ref"] -= self._phases["compare"] - comparing
        covered = self._comparison.total - before
        assert covered == sum(each.size for each in outputs.values()), "elements left unchecked"
        if self._comparison.errors:
            self._comparison.total = covered
            raise Wrong(reason)

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        start = perf_counter()
        yield
        self._phases[name] += perf_counter() - start
