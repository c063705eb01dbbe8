"""A kernel call, with reorders around it for tensors that come in another layout."""

from benchpy.backends.native.kernels import Call
from benchpy.backends.native.reorder import reorder, scratch_tensor
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.problem import Problem
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Role


class Program:
    def __init__(self, problem: Problem, context: Context) -> None:
        self._specs = problem.tensors()
        self._context = context
        self._before: list[Call] = []
        self._after: list[Call] = []

    def data(self, name: str, tag: str) -> Array | None:
        """A tensor's buffer in the kernel's layout; None if the problem has no such tensor."""
        if name not in self._specs:
            return None
        layout = Layout.from_tag(tag, self._specs[name].shape)
        given = self._context.tensor(name, layout)
        if given.layout.same_places(layout):
            return given.data
        converted = scratch_tensor(layout, self._context)
        if self._specs[name].role is Role.OUTPUT:
            self._after += reorder(converted, given, self._context)
        else:
            self._before += reorder(given, converted, self._context)
        return converted.data

    def plan(self, impl: str, kernel: Call) -> Plan:
        calls = [*self._before, kernel, *self._after]
        if len(calls) == 1:
            return Plan(impl, kernel, self._context.outputs)

        def run() -> None:
            for call in calls:
                call()

        return Plan(f"{impl}+reorder", run, self._context.outputs)
