"""A plan that is being timed, and the checks on what its timed calls leave behind."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from time import sleep
from typing import NamedTuple

import numpy as np

from benchpy.devices.device import Buffer
from benchpy.harness.check.call import CheckFailed, PreparedCall, checksum
from benchpy.harness.check.checker import NOT_DETERMINISTIC, Checker, Data
from benchpy.harness.check.context import Placed
from benchpy.numerics.expectation import Tensors
from benchpy.results.result import Evidence, Verdict
from benchpy.tensors.dtypes import numpy_type

WRONG_AFTER_TIMING = "wrong after timing"
# A kernel that is not deterministic gives a new checksum with every call.
_MOST_CHECKSUMS = 64
# The marks rotate among this many elements of each output.
_MARKED_ELEMENTS = 61
# The seconds to wait for a thread that outlives a call, at least and at most.
_SHORTEST_WAIT, _LONGEST_WAIT = 0.002, 0.02


class _Mark(NamedTuple):
    buffer: Buffer
    offset: int
    value: int
    bit: int


class TimedCall:
    def __init__(
        self,
        checker: Checker,
        prepared: PreparedCall,
        data: Data,
        evidence: Evidence,
        collect: Callable[[], Tensors] | None = None,
    ) -> None:
        """Without checksums in the evidence, nothing is checked. `collect` gets the outputs."""
        self.checker, self.prepared, self._data = checker, prepared, data._replace(inputs={})
        self.collect = collect or prepared.outputs
        self._checksums = set(evidence.checksums)
        self._latest_checksum: int | None = None
        self.is_checked = bool(evidence.checksums)
        # The time of a call that did the work, that of the fastest sample, and the least time that
        # a sample may count as.
        self.real_seconds = inf if evidence.call_ms is None else evidence.call_ms / 1000
        self.fastest_seconds, self.floor_seconds = inf, 0.0
        self.warnings: list[str] = []
        outputs = [each for each in prepared.context.pure_outputs() if each.layout.size]
        self._markable = [(each.buffer, _marked_bits(each)) for each in outputs]
        self._marks: list[_Mark] = []
        self._turn = 0

    @property
    def shows_each_call(self) -> bool:
        """Whether marks prove of each sample that it wrote its outputs."""
        return bool(self._markable)

    def mark(self) -> None:
        """Make one element of each output wrong. That leaves the caches as warm as they are."""
        self._turn += 1
        self._marks = []
        for buffer, places in self._markable:
            offset, bit = places[self._turn % len(places)]
            value = buffer.peek(offset) ^ bit
            buffer.poke(offset, value)
            self._marks.append(_Mark(buffer, offset, value, bit))

    def surviving_marks(self) -> list[_Mark]:
        return [each for each in self._marks if each.buffer.peek(each.offset) == each.value]

    def explain(self, survivors: list[_Mark]) -> None:
        """Raise if the outputs are late or wrong. Otherwise the plan keeps them elsewhere."""
        sleep(min(max(self.real_seconds, _SHORTEST_WAIT), _LONGEST_WAIT))
        if self.surviving_marks() != survivors:
            raise CheckFailed("an output was written after run had returned")
        self.check()

    def stop_marking(self, survivors: list[_Mark]) -> None:
        """Undo these marks, and make no more in their buffers."""
        for each in self.surviving_marks():
            each.buffer.poke(each.offset, each.value ^ each.bit)
        unused = [each.buffer for each in survivors]
        self._markable = [each for each in self._markable if each[0] not in unused]

    def check(self) -> None:
        """Check every output of the latest call. Known outputs need no reference."""
        self.prepared.restore_and_run()
        outputs = self.collect()
        found, previous = checksum(outputs), self._latest_checksum
        if found not in self._checksums:
            self.compare(outputs, WRONG_AFTER_TIMING)
            if len(self._checksums) < _MOST_CHECKSUMS:
                self._checksums.add(found)
        self._latest_checksum = found
        # In a net, an earlier layer that is not deterministic may have changed this one's inputs.
        is_alone = self.collect == self.prepared.outputs
        must_repeat = is_alone and self.checker.problem.attributes.deterministic
        if must_repeat and previous not in (None, found):
            raise CheckFailed(NOT_DETERMINISTIC)

    def compare(self, outputs: Tensors, reason: str) -> None:
        """Compare outputs with the reference for the inputs that the plan has now."""
        self.checker.use(self._data._replace(inputs=self.prepared.context.input_values()))
        self.checker.compare({reason: outputs}, counts=False)
        self.checker.use(self._data)

    def verdict(self) -> Verdict:
        warnings, prepared = list(self.warnings), self.prepared
        if 2 * prepared.false_clock_readings > prepared.clock_readings:
            warnings.append("time_calls reads under half of the real time, which is used instead")
        verdict = replace(
            self.checker.verdict(), warnings=warnings, floor_ms=self.floor_seconds * 1000
        )
        if not self.is_checked or self.fastest_seconds == inf:
            return verdict
        call_ms = max(self.fastest_seconds, self.floor_seconds) * 1000
        return replace(verdict, evidence=Evidence(sorted(self._checksums), call_ms))


def _marked_bits(placed: Placed) -> list[tuple[int, int]]:
    """A byte's offset and a bit in it: for the last element, and for random others."""
    layout, rng = placed.layout, np.random.default_rng(0)
    indices = rng.integers(layout.shape, size=(_MARKED_ELEMENTS, len(layout.shape)))
    indices[0] = np.subtract(layout.shape, 1)
    offsets = np.ones(_MARKED_ELEMENTS, np.int64)
    for dim, blocks in enumerate(layout.dim_blocks):
        for block in blocks:
            offsets += indices[:, dim] // block.unit % block.size * block.stride
    bits = 4 if placed.is_packed else 8 * numpy_type(placed.dtype).itemsize
    # The second highest bit: a float's highest exponent bit, or a high bit of an integer.
    return [((end - 2) // 8, 1 << (end - 2) % 8) for end in (offsets * bits).tolist()]
