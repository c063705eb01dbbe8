"""One call of a net's step, inside a worker."""

from collections.abc import Mapping
from zlib import crc32

import numpy as np

from benchpy.backends.protocol import Plan, Tensor
from benchpy.drivers.data import DataSet, Tensors
from benchpy.harness.context import GuardedContext, Neighbours
from benchpy.harness.trial import Data, Trial, Wrong
from benchpy.tensors.layout import Layout
from benchpy.tensors.memory import Placement, same_bits
from benchpy.tensors.named_fills import DEFAULT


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

    def connect(self, neighbours: Neighbours, drawn: Tensors) -> Plan:
        """`drawn` are the inputs that the back end lays out for itself."""
        self._shared, self._drawn = neighbours.tensors, drawn
        inputs = {name: each.logical() for name, each in self._shared.items()} | dict(drawn)
        self._data = Data(DEFAULT, 0, DataSet(), inputs)
        self._timed = self._prepare(inputs, Placement.TIMING, neighbours)
        return self._timed.plan

    def run_once(self, checks: bool) -> None:
        assert self._timed
        received = self._received() if checks else {}
        outputs = self._pass_on(self._run(self._timed), self._timed.context)
        if checks:
            for name, tensor in self._shared.items():
                if not same_bits(received[name], tensor.logical()):
                    raise Wrong(f"wrote to the input {name}")
            self._check(received, outputs, "")

    def finish_timing(self) -> None:
        assert self._timed
        checked = self._digest
        outputs = self._pass_on(self._collect(self._timed), self._timed.context)
        if self._comparison and self._digest != checked:
            self._check(self._received(), outputs, "wrong after timing")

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
