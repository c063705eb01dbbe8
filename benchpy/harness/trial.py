"""One case on one back end, inside a worker: what each `--mode` does with it."""

from collections.abc import Sequence

import numpy as np

from benchpy.devices.device import Placement
from benchpy.drivers.base.inputs import data_sets, fixed_inputs
from benchpy.errors import Unsupported
from benchpy.harness.check.call import CheckFailed, PreparedCall, are_identical
from benchpy.harness.check.checker import Checker, Data
from benchpy.harness.timing.loop import TimingLoop
from benchpy.numerics.expectation import Tensors
from benchpy.results import result
from benchpy.syntax.cold_cache import ColdCache
from benchpy.tensors.bits import same_bits
from benchpy.tensors.named_fills import DEFAULT

_CHECK_PLACEMENTS = (Placement.FLUSH_START, Placement.FLUSH_END)
_SECOND_CALL = "wrong on a second call with other data"
# The decoy of a larger input is that input reversed, which is different enough and takes no memory.
_LARGEST_DRAWN_DECOY = 1 << 16


class Trial:
    """A method that finds a fault raises. The checker has the verdict either way."""

    def __init__(self, checker: Checker, seed: int, fills: Sequence[str] = (DEFAULT,)) -> None:
        self.checker, self._problem, self._seed, self._fills = checker, checker.problem, seed, fills
        # The first data set, which timing uses too, and the outputs that passed on it.
        self._first: Data | None = None
        self._checked_outputs: Tensors = {}
        self._timed: PreparedCall | None = None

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
        reused = checker.run(
            checker.prepare_on_decoys(decoys, fixed_inputs(self._problem), Placement.FLUSH_END)
        )
        for fill in self._fills:
            for number in range(len(data_sets(self._problem, fill))):
                self.use_data(fill, number)
                outputs = self._run_new_plan(_CHECK_PLACEMENTS[number % 2])
                candidates = {"": outputs}
                if reused and not are_identical(reused, outputs):
                    candidates[_SECOND_CALL] = reused
                reused = {}
                checker.compare(candidates)
                self._checked_outputs = self._checked_outputs or outputs
        checker.mark_passed()

    def check_repeatable(self) -> None:
        for fill in self._fills:
            self.use_data(fill)
            first, second = map(self._run_new_plan, _CHECK_PLACEMENTS)
            for name in first:
                if not same_bits(first[name], second[name]):
                    raise CheckFailed(f"{name} differs between two runs")
        self.checker.status = result.PASSED

    def start_timing(self, cold_cache: ColdCache) -> TimingLoop:
        self.use_data()
        _, plan, context = self._timed = self.checker.prepare(Placement.TIMING)
        device = self.checker.resources.device
        if cold_cache == ColdCache():
            return TimingLoop(device, [plan])
        if context.engine != "cpu":
            raise Unsupported("Case not supported: --cold-cache on a GPU")
        buffers = {"all": context.buffers, "wei": context.weight_buffers}.get(cold_cache.mode, list)
        return TimingLoop(device, [plan], device.cache_flusher(buffers(), cold_cache.tlb_bytes))

    def finish_timing(self) -> None:
        """The plan that was timed is not the one that was checked, so check what it left."""
        assert self._timed
        _, plan, context = self._timed
        if self._checked_outputs and context.restore_overwritten():
            plan.reload()
            plan.run()
        outputs = self._timed.outputs()
        if self._checked_outputs and not are_identical(outputs, self._checked_outputs):
            self.checker.compare({"wrong after timing": outputs})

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

    def _run_new_plan(self, placement: Placement) -> Tensors:
        return self.checker.run(self.checker.prepare(placement))

    def _decoys(self, data: Data) -> Tensors:
        if all(values.size <= _LARGEST_DRAWN_DECOY for values in data.inputs.values()):
            return data.data_set.inputs(self._problem.tensors(), self._seed + 1, 0)
        return {name: np.flip(values) for name, values in data.inputs.items()}
