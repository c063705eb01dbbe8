"""The memory of one plan: handed to the back end, then inspected for damage."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from benchpy.backends.protocol import Tensor
from benchpy.drivers.base.problem import Problem
from benchpy.harness.process.crash_record import Extent
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array, numpy_type
from benchpy.tensors.layout import Layout
from benchpy.tensors.memory import JUNK, Buffer, Placement, address, is_poison
from benchpy.tensors.spec import Role


class Limits(NamedTuple):
    """What a back end may use."""

    threads: int
    isa: str
    impl_option: str = "skip-impl"
    impl_names: tuple[str, ...] = ()
    engine: str = "cpu"


class Neighbours(NamedTuple):
    """What a plan in a net shares with the plans before it."""

    tensors: Mapping[str, Tensor] = {}
    handover: dict[int, object] | None = None


ALONE = Neighbours()


class _Input(NamedTuple):
    name: str
    layout: Layout
    buffer: Buffer
    is_overwritten: bool


class GuardedContext:
    """Implements `backends.protocol.Context`."""

    def __init__(
        self,
        problem: Problem,
        inputs: Tensors,
        limits: Limits,
        placement: Placement,
        neighbours: Neighbours = ALONE,
    ) -> None:
        self.threads, self.isa, self.engine = limits.threads, limits.isa, limits.engine
        self._specs = problem.tensors()
        self._values = dict(inputs)
        self._limits = limits
        self._placement = placement
        self.handover = {} if neighbours.handover is None else neighbours.handover
        self._tensors = dict(neighbours.tensors)
        self._inputs: list[_Input] = []
        self._buffers: list[tuple[str, Buffer]] = []

    def tensor(self, name: str, preferred: Layout | str = "abx") -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = self._place(name, preferred)
        return self._tensors[name]

    def scratch(self, nbytes: int) -> Array:
        return self._allocate("scratch", nbytes).bytes

    def accepts(self, impl: str) -> bool:
        named = any(part in impl for part in self._limits.impl_names)
        return named != self._limits.impl_option.endswith("skip-impl")

    def outputs(self) -> Tensors:
        return {name: tensor.logical() for name, tensor in self._placed_outputs()}

    def plain_copy(self, name: str) -> Array:
        """An input once more: C-contiguous and read-only, whatever the problem's layout."""
        layout = Layout.from_tag("abx", self._specs[name].shape)
        return self._new_tensor(name, layout, is_filled=True, is_written=False).logical()

    def extents(self) -> list[Extent]:
        return [Extent(name, address(each.bytes), each.bytes.size) for name, each in self._buffers]

    def buffers(self) -> list[tuple[str, Array]]:
        return [(name, each.bytes) for name, each in self._buffers]

    def holds(self, array: Array) -> bool:
        return any(np.may_share_memory(array, each.data) for each in self._tensors.values())

    def damage(self) -> Iterator[str]:
        """What the kernel did wrong outside the elements of its outputs."""
        for name, buffer in self._buffers:
            if buffer.is_overrun():
                yield f"wrote outside {name}"
        for name, (layout, data) in self._placed_outputs():
            if any(slab.any() for slab in layout.padding(data)):
                yield f"the padding of {name} is not zero"
            if self._specs[name].strides and not is_poison(layout.gaps(data)):
                yield f"wrote between the strides of {name}"

    def refill(self, inputs: Tensors) -> None:
        """Put other values into some inputs, in the buffers that they have."""
        self._values |= inputs
        for each in self._inputs:
            if each.name in inputs:
                self._fill(each)

    def restore_overwritten(self) -> bool:
        """Fill again what a call both reads and writes; return whether there is any such."""
        overwritten = [each for each in self._inputs if each.is_overwritten]
        for each in overwritten:
            self._fill(each)
        return bool(overwritten)

    def spoil_outputs(self) -> None:
        for name, (layout, data) in self._placed_outputs():
            if self._specs[name].role is Role.OUTPUT and not self._specs[name].overwrites:
                layout.view(data)[...] = np.full(data.itemsize, JUNK, np.uint8).view(data.dtype)[0]

    def _placed_outputs(self) -> Iterator[tuple[str, Tensor]]:
        return (each for each in self._tensors.items() if self._specs[each[0]].role.is_written)

    def _place(self, name: str, preferred: Layout | str) -> Tensor:
        spec = self._specs[name]
        if spec.overwrites:
            return self.tensor(spec.overwrites, preferred)
        layout = spec.layout or preferred
        if isinstance(layout, str):
            layout = Layout.from_tag(layout, spec.shape)
        in_place = any(other.overwrites == name for other in self._specs.values())
        return self._new_tensor(name, layout, spec.role.is_filled, spec.role.is_written or in_place)

    def _new_tensor(self, name: str, layout: Layout, is_filled: bool, is_written: bool) -> Tensor:
        dtype = numpy_type(self._specs[name].dtype)
        buffer = self._allocate(name, layout.size * dtype.itemsize)
        if is_filled:
            self._inputs.append(_Input(name, layout, buffer, is_written))
            self._fill(self._inputs[-1])
        data = buffer.bytes.view(dtype)
        data.flags.writeable = is_written
        return Tensor(layout, data)

    def _fill(self, given: _Input) -> None:
        # Protecting part of a mapping would split its huge pages.
        is_frozen = not given.is_overwritten and self._placement is not Placement.TIMING
        if is_frozen:
            given.buffer.thaw()
        data = given.buffer.bytes.view(numpy_type(self._specs[given.name].dtype))
        given.layout.write(data, self._values[given.name])
        if is_frozen:
            given.buffer.freeze()

    def _allocate(self, name: str, nbytes: int) -> Buffer:
        self._buffers.append((name, Buffer(nbytes, self._placement)))
        return self._buffers[-1][1]


class PlainInputs(Mapping[str, Array]):
    """The `inputs` of a `prepare`. Each is placed, and so guarded, when it is first asked for."""

    def __init__(self, context: GuardedContext, names: list[str]) -> None:
        self._context = context
        self._arrays: dict[str, Array | None] = dict.fromkeys(names)

    def __getitem__(self, name: str) -> Array:
        if (array := self._arrays[name]) is None:
            array = self._arrays[name] = self._context.plain_copy(name)
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)
