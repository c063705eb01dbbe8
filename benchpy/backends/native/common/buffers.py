"""Tensors in the layouts and types that a kernel needs, and the conversions to them."""

import numpy as np

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.copies import PLAIN, Arithmetic
from benchpy.backends.native.common.kernels import FLOAT_BYTES, Call, scratch
from benchpy.backends.protocol import Context, Tensor
from benchpy.drivers.base.problem import Problem
from benchpy.tensors.dtypes import Array, is_packed
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Kind, Role


class Buffers:
    def __init__(self, problem: Problem, context: Context) -> None:
        self.problem, self.context, self.specs = problem, context, problem.tensors()
        self._before: list[Call] = []
        self._after: list[Call] = []
        self._buffers: dict[tuple[str, Layout, str], Array] = {}
        self._converts = False

    def layout(self, name: str, tag: str) -> Layout:
        return Layout.from_tag(tag, self.specs[name].shape)

    def buffer(
        self,
        name: str,
        layout: Layout,
        dtype: str = "",
        dirties_padding: bool = False,
        arithmetic: Arithmetic = PLAIN,
        packs: bool = False,
    ) -> Array:
        """A tensor in this layout and data type (by default its own), converted if necessary.

        The conversion also applies `arithmetic`. Unless it `packs`, a 4-bit value gets a byte.
        """
        key = name, layout, dtype or self.specs[name].dtype
        if key not in self._buffers:
            self._buffers[key] = self._convert_if_needed(*key, dirties_padding, arithmetic, packs)
        return self._buffers[key]

    def plain(self, name: str, dtype: str = "") -> Array:
        """A tensor as a C-contiguous array of its own shape."""
        return self.buffer(name, self.layout(name, "abx"), dtype).reshape(self.specs[name].shape)

    def dequantizing(self, **operands: str) -> Arithmetic:
        """Arithmetic with those of the named operands that the problem has, by their roles."""
        found: dict[str, Array | Tensor] = {}
        for role, name in operands.items():
            if operand := self.problem.operands.get(name):
                values = self.plain(name, "f32" if operand.kind == "scales" else "s32")
                shape = self.specs[operand.spec.belongs_to].shape
                found[role] = (
                    copies.repeated(values, shape, operand.block) if operand.groups else values
                )
        return Arithmetic(found)

    def floats(self, count: int) -> Array:
        """Scratch memory."""
        return scratch(self.context, count * FLOAT_BYTES).view(np.float32)[:count]

    def zeros(self, count: int) -> Array:
        floats = self.floats(count)
        floats.fill(0)
        return floats

    def add_conversion(self, calls: list[Call]) -> None:
        """Add a conversion that comes before the kernels."""
        self._before += calls
        self._converts = True

    def _convert_if_needed(
        self,
        name: str,
        layout: Layout,
        dtype: str,
        dirties_padding: bool,
        arithmetic: Arithmetic,
        packs: bool,
    ) -> Array:
        spec, context = self.specs[name], self.context
        keeps_values = spec.dtype == dtype and not arithmetic.operands and not layout.zeroes_gaps
        keeps_values &= packs or not is_packed(dtype)
        # Scales may change from call to call, although the weights and their zero points do not.
        owner = self.specs[spec.belongs_to] if spec.kind is Kind.ZERO_POINTS else spec
        is_packed_once = (
            owner.kind is Kind.WEIGHTS and owner.role is Role.INPUT and not owner.layout
        )
        is_packed_once &= "src_scales" not in arithmetic.operands
        given = context.tensor(name, layout if keeps_values or not is_packed_once else "abx")
        if keeps_values and given.layout.same_places(layout) and given.layout.size >= layout.size:
            if dirties_padding:
                self._after += copies.clear_padding(given, context)
            return given.data
        converted = copies.scratch_like(layout, context, dtype, packs)
        if spec.role.is_written:
            self._after += copies.copy(converted, given, context, arithmetic)
            self._converts = True
        if is_packed_once:
            for call in copies.copy(given, converted, context, arithmetic):
                call()
        elif spec.role.is_filled:
            self.add_conversion(copies.copy(given, converted, context, arithmetic))
        return converted.data
