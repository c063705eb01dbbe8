"""The memory of one plan: handed to the back end, then inspected for damage."""

from collections.abc import Iterator
from typing import NamedTuple

from benchpy.backends.protocol import Tensor
from benchpy.drivers.problem import Problem, Tensors
from benchpy.tensors.dtypes import Array, numpy_type
from benchpy.tensors.layout import Layout
from benchpy.tensors.memory import Buffer, Placement, is_poison
from benchpy.tensors.spec import Role

_CACHE_LINE = 64


class Limits(NamedTuple):
    """What a back end may use."""

    threads: int
    isa: str
    impl_option: str = "skip-impl"
    impl_names: tuple[str, ...] = ()


class GuardedContext:
    """Implements `backends.protocol.Context`."""

    def __init__(
        self, problem: Problem, inputs: Tensors, limits: Limits, placement: Placement
    ) -> None:
        self.threads, self.isa = limits.threads, limits.isa
        self._specs = problem.tensors()
        self._inputs = inputs
        self._limits = limits
        self._placement = placement
        self._tensors: dict[str, Tensor] = {}
        self._buffers: list[tuple[str, Buffer]] = []

    def tensor(self, name: str, preferred: Layout | str = "abx") -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = self._place(name, preferred)
        return self._tensors[name]

    def scratch(self, nbytes: int) -> Array:
        return self._allocate("scratch", nbytes + -nbytes % _CACHE_LINE).bytes

    def accepts(self, impl: str) -> bool:
        named = any(part in impl for part in self._limits.impl_names)
        return named != self._limits.impl_option.endswith("skip-impl")

    def outputs(self) -> Tensors:
        return {name: tensor.logical() for name, tensor in self._placed_outputs()}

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

    def restore_overwritten(self) -> bool:
        """Fill again what a call both reads and writes; return whether there is any such."""
        names = [name for name in self._tensors if self._is_overwritten(name)]
        for name in names:
            layout, data = self._tensors[name]
            layout.write(data, self._inputs[name])
        return bool(names)

    def _is_overwritten(self, name: str) -> bool:
        in_place = any(spec.overwrites == name for spec in self._specs.values())
        return in_place or self._specs[name].role is Role.ACCUMULATOR

    def _placed_outputs(self) -> Iterator[tuple[str, Tensor]]:
        return (each for each in self._tensors.items() if self._specs[each[0]].role.is_written)

    def _place(self, name: str, preferred: Layout | str) -> Tensor:
        spec = self._specs[name]
        if spec.overwrites:
            return self.tensor(spec.overwrites, preferred)
        layout = spec.layout or preferred
        if isinstance(layout, str):
            layout = Layout.from_tag(layout, spec.shape)
        dtype = numpy_type(spec.dtype)
        buffer = self._allocate(name, layout.size * dtype.itemsize)
        data = buffer.bytes.view(dtype)
        if spec.role.is_filled:
            layout.write(data, self._inputs[name])
        if spec.role.is_filled and not self._is_overwritten(name):
            data.flags.writeable = False
            # Protecting part of a mapping would split its huge pages.
            if self._placement is not Placement.TIMING:
                buffer.freeze()
        return Tensor(layout, data)

    def _allocate(self, name: str, nbytes: int) -> Buffer:
        self._buffers.append((name, Buffer(nbytes, self._placement)))
        return self._buffers[-1][1]
