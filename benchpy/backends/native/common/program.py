"""Kernel calls, with the conversions and the epilogue around them."""

from functools import partial

from benchpy.backends.native.common import epilogue
from benchpy.backends.native.common.buffers import Buffers
from benchpy.backends.native.common.kernels import Call, Fields, kernels_for, outgrows_caches
from benchpy.backends.protocol import Plan
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.tensors.dtypes import Array
from benchpy.tensors.layout import Layout


class Program(Buffers):
    _has_epilogue_pass = False

    def data(self, name: str, tag: str = "abx", dirties_padding: bool = False) -> Array | None:
        """A tensor as floats in the kernel's layout; None if the problem has no such tensor.

        What a kernel writes to dst this way goes through the problem's epilogue afterwards.
        `dirties_padding` says that the kernel may write nonzero values to the layout's padding,
        which is then cleared after it.
        """
        if name not in self.specs:
            return None
        layout = self.layout(name, tag)
        if name == "dst" and epilogue.is_needed(self.problem):
            return self._before_epilogue(layout)
        return self.buffer(name, layout, "f32", dirties_padding)

    def source(self, name: str, layout: Layout) -> Fields:
        """A Source struct, for a kernel that reads any type; empty if there is no such tensor."""
        if name not in self.specs:
            return {}
        dtype = kernels_for(self.context.isa).type_of(self.specs[name].dtype)
        return {"data": self.buffer(name, layout), "type": dtype}

    def target(
        self, name: str, layout: Layout, dirties_padding: bool = False, may_stream: bool = True
    ) -> Fields:
        """A Target struct, for a kernel that writes any type. The epilogue follows for dst."""
        if name not in self.specs:
            return {}
        spec, type_of = self.specs[name], kernels_for(self.context.isa).type_of
        if name == "dst" and epilogue.is_needed(self.problem):
            return {"data": self._before_epilogue(layout), "type": type_of("f32")}
        # In place, the output is already in cache, so non-temporal stores gain nothing.
        # Narrow outputs were measured to gain from them only at twice the size.
        moved = bytes_moved(self.problem) // (1 if spec.dtype == "f32" else 2)
        streams = outgrows_caches(moved) and not spec.overwrites
        return {
            "data": self.buffer(name, layout, dirties_padding=dirties_padding),
            "type": type_of(spec.dtype),
            "streams": streams and may_stream,
        }

    def plan_of_nothing(self, impl: str) -> Plan:
        """The plan for a problem whose outputs are empty, or are sums of no terms."""
        outputs = (self.plain(n) for n, spec in self.specs.items() if spec.role.is_written)
        return self.plan(impl, *(partial(each.fill, 0) for each in outputs))

    def fused_epilogue(self, name: str, layout: Layout) -> Fields:
        """The Epilogue struct for a kernel that applies it itself; empty if none is needed."""
        is_plain = self.specs[name].dtype == "f32" and not epilogue.is_needed(self.problem)
        if is_plain:
            return {}
        return epilogue.fields(self, name, layout)

    def plan(self, impl: str, *kernels: Call) -> Plan:
        calls = [*self._before, *kernels, *self._after]

        def run() -> None:
            for call in calls:
                call()

        if self._has_epilogue_pass:
            impl += "+epilogue"
        if self._converts:
            impl += "+reorder"
        return Plan(impl, calls[0] if len(calls) == 1 else run, self.context.outputs)

    def _before_epilogue(self, layout: Layout) -> Array:
        sums, position = self.zeros(layout.size), len(self._after)
        fields = {
            "threads": self.context.threads,
            "count": layout.size,
            "sums": sums,
            "epilogue": epilogue.fields(self, "dst", layout, is_flat=True),
        }
        self._after.insert(position, kernels_for(self.context.isa).bind("epilogue_run", fields))
        self._has_epilogue_pass = True
        return sums
