"""One call of a net's step, inside a worker."""

from collections.abc import Mapping

import numpy as np

from benchpy.backends.protocol import Tensor
from benchpy.devices.device import Placement
from benchpy.drivers.base.inputs import fixed_inputs
from benchpy.errors import Unsupported
from benchpy.harness.check.call import CheckFailed, checksum
from benchpy.harness.check.checker import Checker, Data
from benchpy.harness.check.context import Neighbours
from benchpy.harness.timing.timed_call import TimedCall
from benchpy.numerics.expectation import Tensors
from benchpy.results.result import Evidence
from benchpy.tensors.bits import same_bits
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Kind

# Squares and sums of larger values would overflow, which the bounds do not allow for.
_LARGEST_INPUT = 2.0**50


def chosen_layouts(checker: Checker, names: list[str]) -> dict[str, Layout]:
    """The layouts that the back end chooses for tensors whose tag is `any`."""
    zeros = {
        name: np.broadcast_to(np.int8(0), spec.shape)
        for name, spec in checker.problem.tensors().items()
        if spec.role.is_filled
    }
    checker.use(Data(zeros))
    context = checker.prepare(Placement.TIMING).context
    return {name: context.tensor(name).layout for name in names}


class NetCall:
    """A plan whose inputs are the very buffers that earlier plans write."""

    def __init__(
        self, checker: Checker, neighbours: Neighbours, drawn: Tensors, checks: bool
    ) -> None:
        """`drawn` has the values of the inputs that the back end lays out for itself."""
        self.checker, self._checks = checker, checks
        self._shared, self._drawn = neighbours.tensors, drawn
        # What it has written, for later plans to read.
        self.outputs: Mapping[str, Tensor] = {}
        self._evidence = Evidence()
        if not checks:
            checker.use(Data(self._inputs()))
            self.prepared = checker.prepare(Placement.TIMING, neighbours)
            return
        if not all(_is_moderate(each.data) for each in self._shared.values()):
            raise Unsupported("an earlier pass rightly gave it NaN, infinities or huge values")
        self._received = self._copied_inputs()
        checker.use(Data(self._received))
        # Shared weights change with each step of training, so a plan may not keep them either.
        specs = checker.problem.tensors()
        fixed = {n for n in fixed_inputs(checker.problem) if specs[n].kind is not Kind.WEIGHTS}
        decoys = {name: np.flip(self._received[name]) for name in self._shared.keys() - fixed}
        self.prepared = checker.prepare_on_decoys(decoys, fixed, Placement.TIMING, neighbours)

    def run_once(self) -> None:
        outputs = self._pass_on(self.checker.run(self.prepared))
        if not self._checks:
            return
        for name, tensor in self._shared.items():
            if not same_bits(self._received[name], tensor.logical()):
                raise CheckFailed(f"wrote to the input {name}")
        self.checker.compare({"": outputs})
        self._evidence = Evidence([checksum(outputs)], self.checker.call_ms)
        self.checker.require_deterministic(self.prepared, outputs)
        self.checker.mark_passed()
        self._drop_copies()

    def timed(self) -> TimedCall:
        def collect() -> Tensors:
            return self._pass_on(self.prepared.outputs())

        return TimedCall(self.checker, self.prepared, Data({}), self._evidence, collect)

    def _inputs(self) -> Tensors:
        return {name: each.logical() for name, each in self._shared.items()} | dict(self._drawn)

    def _copied_inputs(self) -> Tensors:
        copies = {name: np.array(each.logical(), order="C") for name, each in self._shared.items()}
        return copies | dict(self._drawn)

    def _drop_copies(self) -> None:
        self._received = {}
        self.checker.use(Data({}))
        self.prepared.context.drop_shared_values()

    def _pass_on(self, outputs: Tensors) -> Tensors:
        """Put the outputs into the harness's buffers, if the back end left them in its own."""
        self.outputs = {name: self.prepared.context.tensor(name) for name in outputs}
        for name, (layout, data) in self.outputs.items():
            if not np.may_share_memory(outputs[name], data):
                layout.write(data, outputs[name])
        return outputs


def _is_moderate(values: Array) -> bool:
    ends = (float(each(initial=0)) for each in (values.min, values.max))
    return all(abs(each) <= _LARGEST_INPUT for each in ends)
