"""What the harness and a back end say to each other."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import packing
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout

CHANGED_ARGUMENT = "changed its argument {}, which the reference leaves as it is"


class KernelMistake(Exception):
    """A kernel broke the rules of its form. The case fails with this reason, and no traceback."""


class Tensor(NamedTuple):
    """A tensor as a kernel sees it: a flat buffer, and where each element lies in it."""

    layout: Layout
    data: Array

    def logical(self) -> Array:
        """The values in logical order; a view unless the layout is blocked."""
        return self.layout.read(self.data)


class PackedTensor(Tensor):
    """A tensor of a 4-bit type. `data` has its bytes, and `logical` makes an unpacked copy."""

    dtype: str

    @classmethod
    def of(cls, layout: Layout, data: Array, dtype: str) -> Self:
        tensor = cls(layout, data)
        tensor.dtype = dtype
        return tensor

    def logical(self) -> Array:
        return self.layout.read(packing.unpacked(self.data, self.dtype))


class GpuTensor(NamedTuple):
    """A tensor in a GPU's memory. `data` is a flat torch tensor of its type."""

    layout: Layout
    data: Any

    def logical(self) -> Any:
        """A view of the values in logical order."""
        if self.layout.is_blocked:
            raise Unsupported("a blocked layout is no view; use the tensor's data and layout")
        return self.data.as_strided(
            self.layout.shape, [x.stride for (x,) in self.layout.dim_blocks]
        )


class Context(Protocol):
    """The harness allocates all memory, so that it can guard it."""

    @property
    def threads(self) -> int: ...

    @property
    def isa(self) -> str: ...

    @property
    def engine(self) -> str:
        """cpu, gpu or gpu:N."""

    @property
    def handover(self) -> dict[int, object]:
        """Shared by the plans of a net. A library that allocates its own results can leave each
        here, under the address of the buffer that it stands for, for the next plan to take."""

    def tensor(self, name: str, preferred: Layout | str = "abx") -> Tensor:
        """Place a tensor: filled if it is an input, poisoned if not.

        `preferred`, a layout or a tag, counts only where the problem's tag is `any`.
        """

    def unpacked(self, name: str, preferred: Layout | str = "abx") -> Tensor:
        """Like `tensor`, but a 4-bit value gets a byte of its own."""

    def on_device(self, name: str, preferred: Layout | str = "abx") -> Tensor | GpuTensor:
        """Like `unpacked`, but with `--engine=gpu` the tensor is in that device's memory."""

    def device_scratch(self, nbytes: int) -> Any:
        """Like `scratch`, but with `--engine=gpu` it is a torch tensor on that device."""

    def scratch(self, nbytes: int) -> Array:
        """Bytes to work in. They are aligned to 64 if `nbytes` is a multiple of 64."""

    def accepts(self, impl: str) -> bool:
        """Whether `--impl` and `--skip-impl` allow a kernel of this name."""

    def outputs(self) -> Tensors:
        """The outputs that `tensor` placed, in logical order."""


class Plan(NamedTuple):
    """A kernel with its arguments bound. Only `run` is timed."""

    impl: str
    run: Callable[[], object]
    outputs: Callable[[], Tensors]
    # Called, untimed, when the inputs hold other values. For a plan that copies them to a device.
    reload: Callable[[], object] = lambda: None
    # The seconds that a number of calls take, for a device with a clock of its own.
    time_calls: Callable[[int], float] | None = None


class StridedPlan(Plan):
    """The plan of a kernel that takes inputs with any strides, and is checked on several."""


# Takes the driver's problem, the inputs in logical order and a context. May raise Unsupported.
Prepare = Callable[[Any, Tensors, Context], Plan]


def no_gpu(index: int) -> str:
    raise Unsupported("it runs on the CPU only; --backend=torch and triton run on a GPU")


class Backend(NamedTuple):
    description: str
    prepare: Prepare
    # Returns the name of the GPU with this index, or raises Unsupported.
    find_gpu: Callable[[int], str] = no_gpu
    # The number of threads that its kernels use, if that cannot be chosen.
    fixed_threads: int | None = None
    # What the functions under `@benchpy.kernel` declare, by the name of their driver or op.
    declarations: Mapping[str, Sequence[Sequence[Any]]] = {}
    # Whether it copies weights whose layout is free into memory of its own.
    copies_weights: bool = False

    @classmethod
    def of_package(cls, description: str, package: str, *first_arguments: object) -> Self:
        """A back end whose package has, at any depth, a module named after each driver that it
        supports. That module's `prepare` gets `first_arguments` before the usual ones."""
        (folder,) = map(Path, import_module(package).__path__)
        paths = (each.relative_to(folder).with_suffix("") for each in folder.rglob("*.py"))
        modules = {path.name: ".".join([package, *path.parts]) for path in paths}

        def prepare(problem: Any, inputs: Tensors, context: Context) -> Plan:
            if not (name := modules.get(problem.driver)):
                raise Unsupported("Case not supported")
            plan: Plan = import_module(name).prepare(*first_arguments, problem, inputs, context)
            return plan

        return cls(description, prepare)
