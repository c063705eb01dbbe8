"""The memory of one plan: handed to the back end, then inspected for damage."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from benchpy.backends.protocol import CHANGED_ARGUMENT, GpuTensor, PackedTensor, Tensor
from benchpy.devices import cuda
from benchpy.devices.device import Buffer, Device, Gpu, Placement
from benchpy.devices.host import Host
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported
from benchpy.harness.process.crash_record import Extent
from benchpy.harness.process.messages import CaseRequest
from benchpy.numerics.expectation import Tensors
from benchpy.numerics.parallel import each_chunk, threads_for
from benchpy.syntax.settings import gpu_index
from benchpy.tensors import packing
from benchpy.tensors.bits import JUNK, POISON, as_bits, is_poison, same_bits
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_packed, numpy_type
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Kind, Role

SCRATCH = "scratch"
# An integer tensor with more elements is data, not positions or lengths.
_LARGEST_COUNTER = 1 << 12


class Resources(NamedTuple):
    """What a back end may use, and how far it may err."""

    threads: int
    isa: str
    # The option that filters implementations, and the names that it lists.
    impl_option: str = "skip-impl"
    impl_names: tuple[str, ...] = ()
    engine: str = "cpu"
    host: Host = Host()
    # The error that the user allows beyond the bounds.
    atol: float = 0.0
    rtol: float = 0.0

    def for_case(self, case: CaseRequest) -> Self:
        option, names = case.impl_filter
        return self._replace(
            impl_option=option,
            impl_names=tuple(names),
            engine=case.engine,
            atol=case.atol,
            rtol=case.rtol,
        )


class Neighbours(NamedTuple):
    """What a plan in a net shares with the plans before it."""

    tensors: Mapping[str, Tensor] = {}
    handover: dict[int, object] | None = None


ALONE = Neighbours()


class Placed(NamedTuple):
    """A tensor in a buffer of its own."""

    name: str
    layout: Layout
    dtype: str
    buffer: Buffer
    is_written: bool
    is_packed: bool

    def elements(self, data: Array) -> Array:
        """Bytes as a flat array of the logical type: a view, unless they are packed."""
        if self.is_packed:
            return packing.unpacked(data, self.dtype)
        return data.view(numpy_type(self.dtype))

    def download(self) -> Tensor:
        return Tensor(self.layout, self.elements(self.buffer.download())[: self.layout.size])

    @contextmanager
    def editing(self, reads: bool = True) -> Iterator[Array]:
        with self.buffer.editing(reads) as data:
            yield (elements := self.elements(data))
            if self.is_packed:
                data[...] = packing.packed(elements)

    def upload(self, values: Array) -> None:
        layout = self.layout
        is_whole = layout.size == prod(layout.padded_shape) and not self.is_packed
        with self.editing(reads=not is_whole) as elements:
            if layout.is_blocked or threads_for(values.size) == 1:
                layout.write(elements, values)
                return
            view = layout.view(elements)
            sizes = len(values), prod(values.shape[1:])
            list(each_chunk(lambda chunk: np.copyto(view[chunk], values[chunk]), *sizes))

    def filled_with(self, byte: int) -> Array:
        """An element whose memory holds only this byte."""
        return self.elements(np.full(4, byte, np.uint8))[:1]


class GuardedContext:
    """Implements `backends.protocol.Context`. The methods after `outputs` are for the harness."""

    def __init__(
        self,
        problem: Problem,
        inputs: Tensors,
        resources: Resources,
        placement: Placement,
        neighbours: Neighbours = ALONE,
        strides: Mapping[str, tuple[int, ...]] = {},
    ) -> None:
        """`strides` take the place of some tensors' own layouts."""
        self.threads, self.isa, self.engine = resources.threads, resources.isa, resources.engine
        self.handover = {} if neighbours.handover is None else neighbours.handover
        self._specs, self._values = problem.tensors(), dict(inputs)
        self._specs |= {name: self._specs[name]._replace(strides=x) for name, x in strides.items()}
        self._resources, self._placement = resources, placement
        self._shared = neighbours.tensors
        # What `tensor` has handed out.
        self._tensors = dict(neighbours.tensors)
        self._gpu_tensors: dict[str, GpuTensor] = {}
        # Set once the back end has asked for a GPU's memory.
        self.gpu: Gpu | None = None
        self._inputs: list[Placed] = []
        self._outputs: dict[str, Placed] = {}
        self._counters: set[str] = set()
        self._buffers: list[tuple[str, Buffer]] = []

    def tensor(self, name: str, preferred: Layout | str = "abx") -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = self._on_host(name, preferred, packs=True)
        return self._tensors[name]

    def unpacked(self, name: str, preferred: Layout | str = "abx") -> Tensor:
        if name not in self._tensors:
            self._tensors[name] = self._on_host(name, preferred, packs=False)
        return self._tensors[name]

    def on_device(self, name: str, preferred: Layout | str = "abx") -> Tensor | GpuTensor:
        if self.engine == "cpu":
            return self.unpacked(name, preferred)
        if name not in self._gpu_tensors:
            placed = self._place(name, preferred, False, self._use_gpu())
            self._gpu_tensors[name] = GpuTensor(placed.layout, _as_torch_elements(placed))
        return self._gpu_tensors[name]

    def scratch(self, nbytes: int) -> Array:
        return np.asarray(self._allocate(SCRATCH, nbytes, self._resources.host).bytes)

    def device_scratch(self, nbytes: int) -> Any:
        if self.engine == "cpu":
            return self.scratch(nbytes)
        return self._allocate(SCRATCH, nbytes, self._use_gpu()).bytes

    def accepts(self, impl: str) -> bool:
        is_named = any(part in impl for part in self._resources.impl_names)
        return is_named != self._resources.impl_option.endswith("skip-impl")

    def outputs(self) -> Tensors:
        return {name: each.download().logical() for name, each in self._placed_outputs()}

    def plain_copy(self, name: str) -> Array:
        """A further copy of an input: C-contiguous and read-only, whatever the problem's layout."""
        layout = Layout.from_tag("abx", self._specs[name].shape)
        return _as_given(
            self._new_tensor(name, layout, False, False, self._resources.host)
        ).logical()

    @property
    def device(self) -> Device:
        """Where the plan's work runs, as far as the harness knows."""
        return self.gpu or self._resources.host

    def extents(self) -> list[Extent]:
        return [Extent(name, each.address, len(each.bytes)) for name, each in self._buffers]

    def buffers(self) -> list[Buffer]:
        return [each for _, each in self._buffers]

    def weight_buffers(self) -> list[Buffer]:
        """The weights and their gradients, and the scratch memory that is already in use.

        Before a plan's first call, that scratch memory can only hold what it packed in advance.
        """
        return [
            each
            for name, each in self._buffers
            if (name in self._specs and self._specs[name].kind is Kind.WEIGHTS)
            or (name == SCRATCH and not is_poison(each.download()))
        ]

    def input_buffers(self, names: Container[str]) -> dict[bool, list[Buffer]]:
        """The buffers of some inputs, by whether a call writes them too."""
        placed = [x for x in self._inputs if x.name in names and x.name in self._gpu_tensors]
        return {key: [x.buffer for x in placed if x.is_written == key] for key in (False, True)}

    def holds(self, array: Array) -> bool:
        """Whether an array is a view of one of the tensors."""
        return any(np.may_share_memory(array, each.data) for each in self._tensors.values())

    def damage(self) -> Iterator[str]:
        """What the kernel did wrong outside the elements of its outputs."""
        for name, buffer in self._buffers:
            if buffer.is_overrun():
                yield f"wrote outside {name}"
        for each in () if self._resources.host.protects_inputs else self._inputs:
            if not (
                each.is_written or same_bits(each.download().logical(), self._values[each.name])
            ):
                yield CHANGED_ARGUMENT.format(each.name)
        for name, placed in self._placed_outputs():
            if placed.layout.size == prod(placed.layout.shape):
                continue
            layout, data = placed.download()
            # e8m0 has no zero, so its padding is bytes of zero.
            numbers = as_bits(data) if placed.dtype == "e8m0" else data
            if any(slab.any() for slab in layout.padding(numbers)):
                yield f"the padding of {name} is not zero"
            poison = as_bits(placed.filled_with(POISON))
            if self._specs[name].strides and (as_bits(layout.gaps(data)) != poison).any():
                yield f"wrote between the strides of {name}"

    def refill(self, inputs: Tensors) -> None:
        """Put other values into some inputs, in the buffers that they have."""
        self._values |= inputs
        for each in self._inputs:
            if each.name in inputs:
                each.upload(inputs[each.name])
        for name in inputs.keys() & self._shared.keys():
            self._shared[name].layout.write(self._shared[name].data, inputs[name])

    def input_values(self) -> Tensors:
        """What the inputs held before the latest call."""
        shared = {name: np.array(each.logical(), order="C") for name, each in self._shared.items()}
        return self._values | shared

    def current_inputs(self, names: Iterable[str]) -> Tensors:
        """Copies of what some inputs hold now. A call in place has changed them."""
        written = {x.name: x for x in self._inputs if x.is_written and x.name not in self._counters}
        return {
            name: np.array(
                written[name].download().logical() if name in written else self._values[name],
                order="C",
            )
            for name in names
        }

    def with_counters_reset(self, run: Callable[[], object]) -> Callable[[], object]:
        """Repeated calls would carry an index that each of them advances out of its range."""
        counters = [x for x in self._inputs if x.is_written and x.dtype in ("s32", "s64")]
        counters = [each for each in counters if each.layout.size <= _LARGEST_COUNTER]
        self._counters = {each.name for each in counters}
        views = {} if self.gpu else {each.name: each.download().logical() for each in counters}

        def reset_and_run() -> object:
            for each in counters:
                if self.gpu:
                    each.upload(self._values[each.name])
                else:
                    views[each.name][...] = self._values[each.name]
            return run()

        return reset_and_run if counters else run

    def pure_outputs(self) -> list[Placed]:
        """The placed outputs that a call must write in full, and may not read."""
        return [
            placed
            for name, placed in self._placed_outputs()
            if self._specs[name].role is Role.OUTPUT and not self._specs[name].overwrites
        ]

    def drop_shared_values(self) -> None:
        """Let go of the copies that `refill` was given for tensors of other plans."""
        self._values |= {name: each.logical() for name, each in self._shared.items()}

    def restore_overwritten(self) -> bool:
        """Fill again what a call both reads and writes. Return whether there is any such tensor."""
        overwritten = [each for each in self._inputs if each.is_written]
        for each in overwritten:
            each.upload(self._values[each.name])
        return bool(overwritten)

    def fill_outputs_with_junk(self) -> None:
        """A kernel that leaves an element unwritten, or reads it first, is then wrong there."""
        for placed in self.pure_outputs():
            with placed.editing() as elements:
                placed.layout.view(elements)[...] = placed.filled_with(JUNK)[0]

    def _placed_outputs(self) -> Iterator[tuple[str, Placed]]:
        for name, spec in self._specs.items():
            if spec.role.is_written and (name in self._tensors or name in self._gpu_tensors):
                yield name, self._outputs[spec.overwrites or name]

    def _on_host(self, name: str, preferred: Layout | str, packs: bool) -> Tensor:
        if overwritten := self._specs[name].overwrites:
            return self.tensor(overwritten, preferred)
        host = self._resources.host
        return _as_given(self._place(name, preferred, packs, host), host.protects_inputs)

    def _use_gpu(self) -> Gpu:
        self.gpu = self.gpu or cuda.use_gpu(gpu_index(self.engine))
        return self.gpu

    def _place(self, name: str, preferred: Layout | str, packs: bool, device: Device) -> Placed:
        spec = self._specs[name]
        if spec.overwrites:
            self.on_device(spec.overwrites, preferred)
            return self._outputs[spec.overwrites]
        layout = spec.layout or preferred
        if isinstance(layout, str):
            layout = Layout.from_tag(layout, spec.shape)
        in_place = any(other.overwrites == name for other in self._specs.values())
        placed = self._new_tensor(name, layout, spec.role.is_written or in_place, packs, device)
        if placed.is_written:
            self._outputs[name] = placed
        return placed

    def _new_tensor(
        self, name: str, layout: Layout, is_written: bool, packs: bool, device: Device
    ) -> Placed:
        spec = self._specs[name]
        is_narrow, nbytes = is_packed(spec.dtype), DATA_TYPES[spec.dtype].nbytes(layout.size)
        buffer = self._allocate(name, layout.size if is_narrow and not packs else nbytes, device)
        placed = Placed(name, layout, spec.dtype, buffer, is_written, is_narrow and packs)
        if spec.role.is_filled:
            self._inputs.append(placed)
            placed.upload(self._values[name])
        # A timed plan's inputs stay writable: protecting part of a mapping splits its huge pages.
        if not is_written and self._placement is not Placement.TIMING:
            buffer.make_read_only()
        return placed

    def _allocate(self, name: str, nbytes: int, device: Device) -> Buffer:
        buffer = device.allocate(nbytes, self._placement)
        self._buffers.append((name, buffer))
        return buffer


def _as_given(placed: Placed, protects_inputs: bool = True) -> Tensor:
    """The tensor as a kernel gets it."""
    data = placed.buffer.bytes.view(np.uint8 if placed.is_packed else numpy_type(placed.dtype))
    data.flags.writeable = placed.is_written or not protects_inputs
    if placed.is_packed:
        return PackedTensor.of(placed.layout, data, placed.dtype)
    return Tensor(placed.layout, data)


def _as_torch_elements(placed: Placed) -> Any:
    name = numpy_type(placed.dtype).name
    if not (dtype := getattr(import_module("torch"), name, None)):
        raise Unsupported(f"PyTorch has no type for a single {placed.dtype} value")
    return placed.buffer.bytes.view(dtype)


class PlainInputs(Mapping[str, Array]):
    """The `inputs` of a `prepare`. Each gets its guarded buffer when it is first asked for."""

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
