"""One case on one back end, inside a worker: what each `--mode` does with it."""

from collections.abc import Callable, Sequence

import numpy as np

from benchpy.backends.protocol import StridedPlan
from benchpy.devices.device import Placement
from benchpy.devices.host import sweeping_flusher
from benchpy.drivers.base.inputs import data_sets, fixed_inputs
from benchpy.drivers.base.outputs import place_of_relaxed
from benchpy.drivers.base.traced import TracedProblem
from benchpy.errors import Unsupported
from benchpy.harness.check import strides
from benchpy.harness.check.call import CheckFailed, are_identical, checksum
from benchpy.harness.check.checker import Checker, Data
from benchpy.harness.check.context import GuardedContext
from benchpy.harness.check.poison import poisoned_allocations
from benchpy.harness.timing.loop import TimingLoop
from benchpy.harness.timing.new_data import Variation
from benchpy.harness.timing.timed_call import TimedCall
from benchpy.numerics.expectation import Tensors
from benchpy.numerics.precision import Excess, Precision, first_passing
from benchpy.results import result
from benchpy.results.result import Evidence
from benchpy.syntax.cold_cache import ColdCache
from benchpy.tensors.bits import same_bits
from benchpy.tensors.named_fills import DEFAULT
from benchpy.tensors.spec import Kind, TensorSpec

_CHECK_PLACEMENTS = (Placement.FLUSH_START, Placement.FLUSH_END)
_SECOND_CALL = "wrong on a second call with other data"
_OUT_OF_ORDER = "it works on a side stream, out of order with the current one"
# The decoy of a larger input is that input reversed, which is different enough and takes no memory.
_LARGEST_DRAWN_DECOY = 1 << 16
# An error this large is that of the junk in an element that was not written.
_UNWRITTEN_SIZE = 1e36
_OPTIONS = {"fpmath": "attr-fpmath", "acc_mode": "attr-acc-mode"}


# The inputs that this process has run on. A kernel may have cached its results for these.
_used_inputs: set[tuple[object, ...]] = set()


class Trial:
    """A method that finds a fault raises. The checker has the verdict either way."""

    def __init__(self, checker: Checker, seed: int, fills: Sequence[str] = (DEFAULT,)) -> None:
        self.checker, self._problem, self._seed, self._fills = checker, checker.problem, seed, fills
        # The first data set, which timing uses too, and the outputs that passed on it.
        self._first: Data | None = None
        self._checked_outputs: Tensors = {}
        self._first_call_ms: float | None = None

    def initialize(self) -> None:
        self.use_data()
        self.checker.prepare(Placement.FLUSH_END)
        self.checker.status = result.INITIALIZED

    def execute(self) -> None:
        self.use_data()
        self._run_new_plan(Placement.FLUSH_END)

    def check(self) -> None:
        """Check every data set of every fill.

        The first data set runs twice, so that its buffers meet a guard page at both ends: on a new
        plan, and on one that was used for other data before.
        """
        checker, decoys = self.checker, self._decoys(self.use_data())
        call = checker.prepare_on_decoys(decoys, fixed_inputs(self._problem), Placement.FLUSH_END)
        reused = checker.run(call)
        if self._is_first_use_of_data():
            self._first_call_ms = checker.call_ms
        checker.require_deterministic(call, reused)
        is_on_gpu, is_strided = bool(call.context.gpu), isinstance(call.plan, StridedPlan)
        del call, decoys
        for fill in self._fills:
            for number in range(len(data_sets(self._problem, fill))):
                self.use_data(fill, number)
                outputs = self._run_new_plan(_CHECK_PLACEMENTS[number % 2])
                candidates = {"": outputs}
                if reused and not are_identical(reused, outputs):
                    candidates[_SECOND_CALL] = reused
                reused = {}
                try:
                    checker.compare(candidates)
                except CheckFailed as error:
                    # No tolerance mends what depends on an earlier call, or was never written.
                    checker.advice = "" if str(error) else self._advice()
                    raise
                self._checked_outputs = self._checked_outputs or outputs
        if is_strided:
            self._check_strides(is_on_gpu)
        if is_on_gpu:
            self._check_stream_order()
        checker.mark_passed()

    def check_repeatable(self) -> None:
        for fill in self._fills:
            self.use_data(fill)
            first, second = map(self._run_new_plan, _CHECK_PLACEMENTS)
            for name in first:
                if not same_bits(first[name], second[name]):
                    raise CheckFailed(f"{name} differs between two runs")
        self.checker.status = result.PASSED

    def start_timing(self, cold_cache: ColdCache, evidence: Evidence = Evidence()) -> TimingLoop:
        """The timed calls are checked if `check` has run, or if there is evidence from another."""
        if self._checked_outputs:
            evidence = Evidence([checksum(self._checked_outputs)], self._first_call_ms)
            self._checked_outputs = {}
        data = self.use_data()
        prepared = self.checker.prepare(Placement.TIMING)
        context, plan = prepared.context, prepared.plan
        if isinstance(self._problem, TracedProblem):
            prepared.plan = plan._replace(run=context.with_counters_reset(plan.run))
        call = TimedCall(self.checker, prepared, data, evidence)
        # Only fixed inputs need to be derived from the others, and those stay as they are.
        usual, varying = data_sets(self._problem)[0]._replace(derive=None), self._varying_inputs()
        variation = Variation(
            draw=lambda seed: usual.inputs(varying, seed, 0),
            read=lambda: context.current_inputs(varying),
            write=context.refill,
            calls=[call],
        )
        return TimingLoop([call], [variation], self._cache_flusher(cold_cache, context))

    def use_data(self, fill: str = "", number: int = 0) -> Data:
        """Make a data set the current one; by default, the first."""
        fill = fill or self._fills[0]
        if self._first and (self._first.fill, self._first.number) == (fill, number):
            data = self._first
        else:
            data_set = data_sets(self._problem, fill)[number]
            self.checker.use(Data({}, data_set, fill, number))  # Frees the previous inputs.
            with self.checker.phase("fill"):
                inputs = data_set.inputs(self._problem.tensors(), self._seed, number)
            data = Data(inputs, data_set, fill, number)
            self._first = self._first or data
        self.checker.use(data)
        return data

    def _check_strides(self, is_on_gpu: bool) -> None:
        checker = self.checker
        for reason, steps, placement in strides.variants(self._problem.tensors(), not is_on_gpu):
            self.use_data()
            outputs = checker.run(checker.prepare(placement, strides=steps))
            if not are_identical(outputs, self._checked_outputs):
                checker.compare({reason: outputs}, counts=False)

    def _check_stream_order(self) -> None:
        """A caller may fill the inputs just before a call, and reuse them just after it."""
        self.use_data()
        call = self.checker.prepare(Placement.TIMING)
        context, varying = call.context, self._varying_inputs()
        assert context.gpu
        call.run()  # Whatever it has to compile for these buffers, it compiles now.
        context.restore_overwritten()
        inputs = context.input_buffers(varying)
        context.gpu.run_between(call.plan.run, inputs[False] + inputs[True], inputs[False])
        if not are_identical(outputs := call.outputs(), self._checked_outputs):
            self.checker.compare({_OUT_OF_ORDER: outputs}, counts=False)

    def _advice(self) -> str:
        """Under which setting the kernel would pass. That takes its outputs on all data sets."""
        failed = self.checker
        with np.errstate(all="ignore"):
            # An output that is NaN or unwritten spares us the other data sets.
            pieces = failed.expectations(failed.precision, failed.wrong_outputs)
            if Excess().including(pieces, failed.wrong_outputs).absolute > _UNWRITTEN_SIZE:
                return ""
        trial = Trial(failed.fresh(), self._seed, self._fills)

        def excess_under(precision: Precision) -> Excess:
            excess = Excess()
            for fill in self._fills:
                for number in range(len(data_sets(self._problem, fill))):
                    trial.use_data(fill, number)
                    outputs = trial._run_new_plan(Placement.FLUSH_END)
                    pieces = trial.checker.expectations(precision, outputs)
                    excess = excess.including(pieces, outputs)
                    if excess.absolute and precision != failed.precision:
                        return excess
            return excess

        try:
            setting = first_passing(failed.precision, place_of_relaxed(self._problem), excess_under)
        except Exception:  # The kernel has other faults too, which show once this one is mended.
            return ""
        words = (self.spelled(name, value) for name, value in setting.items())
        return f"it would pass with {' or '.join(words)}" if setting else ""

    def spelled(self, name: str, value: str) -> str:
        """A setting of the precision, as the user would write it."""
        return f"--{_OPTIONS.get(name, name)}={value}"

    def _is_first_use_of_data(self) -> bool:
        """A tensor's values follow from its name, its size and the seed, whatever the problem."""
        inputs = self.use_data().inputs
        keys = {(name, inputs[name].size, self._seed) for name in self._varying_inputs()}
        is_first = not keys <= _used_inputs
        _used_inputs.update(keys)
        return is_first

    def _varying_inputs(self) -> dict[str, TensorSpec]:
        """The inputs that a user of the kernel may change from one call to the next."""
        fixed = fixed_inputs(self._problem)
        return {
            name: spec
            for name, spec in self._problem.tensors().items()
            if spec.role.is_filled
            and name not in fixed
            and spec.kind not in (Kind.SCALES, Kind.ZERO_POINTS)
        }

    def _cache_flusher(
        self, cold_cache: ColdCache, context: GuardedContext
    ) -> Callable[[], None] | None:
        if cold_cache == ColdCache():
            return None
        if context.gpu:
            return context.gpu.cache_flusher([], cold_cache.tlb_bytes)
        if context.engine != "cpu":
            raise Unsupported(
                "Case not supported: --cold-cache for a plan with GPU memory of its own"
            )
        buffers = {"all": context.buffers, "wei": context.weight_buffers}.get(cold_cache.mode, list)
        evicted = buffers()
        flush = context.device.cache_flusher(evicted, cold_cache.tlb_bytes)
        weights = [each for each in self._problem.tensors().values() if each.kind is Kind.WEIGHTS]
        is_free = any(not each.layout for each in weights) or not context.weight_buffers()
        if not (
            self.checker.backend.copies_weights
            and weights
            and is_free
            and cold_cache.mode != "none"
        ):
            return flush
        return sweeping_flusher(flush, [each for each in context.buffers() if each not in evicted])

    def _run_new_plan(self, placement: Placement) -> Tensors:
        specs = self._problem.tensors().values()
        with poisoned_allocations([each.nbytes for each in specs if each.role.is_written]):
            return self.checker.run(self.checker.prepare(placement))

    def _decoys(self, data: Data) -> Tensors:
        are_small = all(values.size <= _LARGEST_DRAWN_DECOY for values in data.inputs.values())
        if are_small or data.data_set.made:
            return data.data_set.inputs(self._problem.tensors(), self._seed + 1, 0)
        return {name: np.flip(values) for name, values in data.inputs.items()}
