"""Kernel calls, with reorders around them for tensors that come in another layout."""

import numpy as np

from benchpy.backends.native import copies
from benchpy.backends.native.kernels import FLOAT_BYTES, Call, scratch
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.problem import Problem
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout


class Program:
    def __init__(self, problem: Problem, context: Context) -> None:
        self._specs = problem.tensors()
        self._context = context
        self._before: list[Call] = []
        self._after: list[Call] = []
        self._converts = False

    def data(self, name: str, tag: str = "abx", spoils_padding: bool = False) -> Array | None:
        """A tensor's buffer in the kernel's layout; None if the problem has no such tensor."""
        if name not in self._specs:
            return None
        role, layout = self._specs[name].role, Layout.from_tag(tag, self._specs[name].shape)
        given = self._context.tensor(name, layout)
        if given.layout.same_places(layout):
            self._after += copies.clear_padding(given, self._context) if spoils_padding else []
            return given.data
        self._converts = True
        converted = copies.scratch_tensor(layout, self._context)
        if role.is_filled:
            self._before += copies.copy(given, converted, self._context)
        if role.is_written:
            self._after += copies.copy(converted, given, self._context)
        return converted.data

    def floats(self, count: int) -> Array:
        """Scratch memory."""
        return scratch(self._context, count * FLOAT_BYTES).view(np.float32)[:count]

    def zeros(self, count: int) -> Array:
        floats = self.floats(count)
        floats.fill(0)
        return floats

    def plan(self, impl: str, *kernels: Call) -> Plan:
        calls = [*self._before, *kernels, *self._after]

        def run() -> None:
            for call in calls:
                call()

        impl += "+reorder" if self._converts else ""
        return Plan(impl, calls[0] if len(calls) == 1 else run, self._context.outputs)
