"""The launches of one problem, with the conversions around them."""

from collections.abc import Collection
from math import prod

import torch

from benchpy.backends.protocol import Context, GpuTensor, Plan
from benchpy.backends.torch.binding import as_torch
from benchpy.backends.triton import copies
from benchpy.backends.triton.launch import IS_INTERPRETED, Launch
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported
from benchpy.syntax.settings import gpu_index
from benchpy.tensors.dtypes import FLOATS
from benchpy.tensors.layout import Layout

# Offsets have 32 bits, and a last tile may reach beyond the tensor.
_MOST_ELEMENTS = 2**31 - 2**24


def require(condition: object, lacking: str) -> None:
    if not condition:
        raise Unsupported(f"Case not supported: {lacking}")


class Program:
    def __init__(self, problem: Problem, context: Context, has_epilogue: bool = False) -> None:
        """Raise Unsupported unless the kernels take the problem's types and attributes."""
        self.specs, self._context = problem.tensors(), context
        if (context.engine == "cpu") != IS_INTERPRETED:
            raise Unsupported("triton needs either --engine=gpu or TRITON_INTERPRET=1")
        types = {spec.dtype for spec in self.specs.values()}
        require(types <= set(FLOATS), "a type other than f32, bf16 and f16")
        require("bf16" not in types or not IS_INTERPRETED, "the interpreter truncates to bf16")
        require(has_epilogue or not epilogue_steps(problem), "scales and post-ops")
        require(not problem.attributes.rounds_down, "--attr-rounding-mode")
        sizes = [
            spec.layout.size if spec.layout else prod(spec.shape) for spec in self.specs.values()
        ]
        require(min(sizes), "an empty tensor")
        require(max(sizes) <= _MOST_ELEMENTS, f"more than {_MOST_ELEMENTS:,} elements")
        self._before: list[Launch] = []
        self._after: list[Launch] = []
        self._untimed = Calls()
        self._converted: dict[str, torch.Tensor] = {}

    @property
    def processors(self) -> int:
        """The GPU's multiprocessors."""
        if not torch.cuda.is_available() or IS_INTERPRETED:
            return 1
        return int(
            torch.cuda.get_device_properties(gpu_index(self._context.engine)).multi_processor_count
        )

    def placed(self, name: str, preferred: Layout | str = "abx") -> GpuTensor:
        layout, data = self._context.on_device(name, preferred)
        return GpuTensor(layout, as_torch(data))

    def first_match(self, name: str, *tags: str) -> str:
        """The tag that a tensor has, or else the first one."""
        layout = self.specs[name].layout
        return next((each for each in tags if layout and layout.matches_tag(each)), tags[0])

    def data(self, name: str, tag: str = "abx") -> torch.Tensor | None:
        """A tensor in the kernel's layout; None if the problem has no such tensor."""
        if not (spec := self.specs.get(name)):
            return None
        layout, given = Layout.from_tag(tag, spec.shape), self.placed(name, tag)
        if given.layout.same_places(layout):
            return given.data
        if name not in self._converted:
            converted = GpuTensor(layout, self.scratch(layout.size, given.data.dtype))
            self._converted[name] = converted.data
            if spec.role.is_written:
                self._after += copies.copy(converted, given)
            else:
                self._before += copies.copy(given, converted)
        return self._converted[name]

    def tensors(self, names: Collection[str], tag: str = "abx") -> dict[str, torch.Tensor | None]:
        return {name: self.data(name, tag) for name in names}

    def scratch(self, count: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return as_torch(self._context.device_scratch(count * dtype.itemsize)).view(dtype)

    def data_or_scratch(self, name: str, count: int) -> torch.Tensor:
        return self.data(name) if name in self.specs else self.scratch(count)

    def run_untimed(self, launch: Launch) -> None:
        """A forward pass that leaves a workspace. It takes the conversions so far with it."""
        self._untimed += [*self._before, launch]
        self._before = []

    def plan(self, impl: str, *launches: Launch) -> Plan:
        impl += "+reorder" if self._converted else ""
        self._untimed()
        calls = Calls([*self._before, *launches, *self._after])
        return Plan(f"triton:{impl}", calls, self._context.outputs, reload=self._untimed)


class Calls(list[Launch]):
    def __call__(self) -> None:
        for launch in self:
            launch()
