"""One call of a net's step, inside a worker."""

from collections.abc import Mapping
from zlib import crc32

import numpy as np

from benchpy.backends.protocol import Plan, Tensor
from benchpy.drivers.base.inputs import fixed_inputs
from benchpy.errors import Unsupported
from benchpy.harness.check.context import GuardedContext, Neighbours
from benchpy.harness.check.trial import CheckFailed, Data, Trial
from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout
from benchpy.tensors.memory import Placement, same_bits
from benchpy.tensors.named_fills import DEFAULT

# Squares and sums of larger values would overflow, which the bounds do not allow for.
_LARGEST_INPUT = 2.0**50


class Link(Trial):
    """A trial with one plan, whose inputs are the very buffers that earlier plans write."""

    # What it has written, for later plans to read.
    outputs: Mapping[str, Tensor] = {}

    def free_layouts(self, names: list[str]) -> dict[str, Layout]:
        """What the back end chooses for tensors whose tag is `any`."""
        zeros = {
            name: np.broadcast_to(np.int8(0), spec.shape)
            for name, spec in self._specs.items()
            if spec.role.is_filled
        }
        self._data = Data(DEFAULT, 0, DataSet(), zeros)
        context = self._prepare(zeros, Placement.TIMING).context
        return {name: context.tensor(name).layout for name in names}

    def connect(self, neighbours: Neighbours, drawn: Tensors, checks: bool) -> Plan:
        """`drawn` are the inputs that the back end lays out for itself."""
        self._shared, self._drawn = neighbours.tensors, drawn
        self._checks = checks
        # A copy of the inputs, until they are checked.
        self._given: Tensors = {}
        if not checks:
            return self._plan(neighbours)
        if not all(_is_moderate(each.data) for each in self._shared.values()):
            raise Unsupported("an earlier pass rightly gave it NaN, infinities or huge values")
        # As for a problem alone, whatever the plan keeps of other data will spoil its outputs.
        fixed, self._given = fixed_inputs(self.problem) - {"weights"}, self._received()
        varied = {name: each for name, each in self._shared.items() if name not in fixed}
        for name, (layout, data) in varied.items():
            layout.write(data, np.flip(self._given[name]))
        plan = self._plan(neighbours)
        plan.run()
        for name, (layout, data) in varied.items():
            layout.write(data, self._given[name])
        assert self._timed
        self._timed.context.refill({name: each.logical() for name, each in varied.items()})
        self._timed.context.spoil_outputs()
        plan.reload()
        return plan

    def run_once(self) -> None:
        assert self._timed
        received, self._given = self._given, {}
        outputs = self._pass_on(self._run(self._timed), self._timed.context)
        if self._checks:
            for name, tensor in self._shared.items():
                if not same_bits(received[name], tensor.logical()):
                    raise CheckFailed(f"wrote to the input {name}")
            self._check(received, outputs, "")

    def finish_timing(self) -> None:
        assert self._timed
        checked = self._digest
        outputs = self._pass_on(self._collect(self._timed), self._timed.context)
        if self._comparison and self._digest != checked:
            self._check(self._received(), outputs, "wrong after timing")

    def _plan(self, neighbours: Neighbours) -> Plan:
        inputs = {name: each.logical() for name, each in self._shared.items()} | dict(self._drawn)
        self._data = Data(DEFAULT, 0, DataSet(), inputs)
        self._timed = self._prepare(inputs, Placement.TIMING, neighbours)
        return self._timed.plan

    def _received(self) -> Tensors:
        copies = {name: np.array(each.logical(), order="C") for name, each in self._shared.items()}
        return copies | dict(self._drawn)

    def _pass_on(self, outputs: Tensors, context: GuardedContext) -> Tensors:
        """A back end may have left an output in memory of its own."""
        self.outputs = {name: context.tensor(name) for name in outputs}
        for name, (layout, data) in self.outputs.items():
            if not np.may_share_memory(outputs[name], data):
                layout.write(data, outputs[name])
        self._digest = [crc32(each.data.view(np.uint8).data) for each in self.outputs.values()]
        return outputs

    def _check(self, inputs: Tensors, outputs: Tensors, reason: str) -> None:
        assert self._data
        connected, self._data = self._data, self._data._replace(inputs=inputs)
        self._start_check()
        self._compare({reason: outputs})
        self._pass_check()
        self._data = connected  # The copies were kept only for a dump.


def _is_moderate(values: Array) -> bool:
    ends = (float(each(initial=0)) for each in (values.min, values.max))
    return all(abs(each) <= _LARGEST_INPUT for each in ends)
