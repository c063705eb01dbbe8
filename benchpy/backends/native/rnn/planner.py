"""What the forward and backward planners of a recurrent network share."""

from math import prod
from typing import NamedTuple

import numpy as np

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.kernels import FLOAT_BYTES, Call, Fields, ceil_div, kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.matmul.product import MatrixB, panel_width, product_fields
from benchpy.backends.protocol import Context
from benchpy.drivers.rnn import Rnn
from benchpy.tensors.dtypes import Array, is_integer, numpy_type
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Kind

_CACHE_LINE_FLOATS = 16
# benchdnn uses this fixed value.
_RELU_SLOPE = 0.9


class RnnPlanner:
    """Collects the kernel calls of one pass. Per-step matrices are [step][batch][channel]."""

    def __init__(self, problem: Rnn, context: Context) -> None:
        self.problem, self.context, self.shape = problem, context, problem.shape
        self.kernels, self.program = kernels_for(context.isa), Program(problem, context)
        self.calls: list[Call] = []
        self._specs = problem.tensors()
        self._tensors: dict[str, Array] = {}

    def tensor(self, name: str) -> Array:
        """A tensor as floats in layout abx."""
        if name not in self._tensors:
            self._tensors[name] = self._floats(name, "abx").reshape(self._specs[name].shape)
        return self._tensors[name]

    def weights(self, name: str, transposed: bool) -> list[list[MatrixB]]:
        """The packed weights, indexed by layer and direction. Each gate is one part."""
        layers, directions, inputs, *gates, outputs = self._specs[name].shape
        columns, depth = (inputs, outputs) if transposed else (outputs, inputs)
        width = panel_width(self.kernels, columns, self.context.threads)
        order = {"abEdc{}e": "abCde{}c", "abDc{}d": "abCd{}c"}
        tag = "abEdc{}e" if gates else "abDc{}d"
        data = self._floats(name, (order[tag] if transposed else tag).format(width))
        stacks = data.reshape(layers, directions, -1, prod(gates), depth, width)
        return [[MatrixB(each, columns) for each in layer] for layer in stacks]

    def fake_quantize(self, name: str, view: Array) -> None:
        """In an int8 network, quantize and dequantize part of an f32 tensor in place."""
        quantization = self.problem.quantization
        if quantization and self._specs[name].dtype == "f32":
            floats, layout = copies.view_tensor(view), Layout.from_tag("abx", view.shape)
            integers = copies.scratch_tensor(layout, self.context, numpy_type(quantization.dtype))
            self.calls += copies.copy(
                floats, integers, self.context, self._scaling(name, "src", "dst")
            )
            self.calls += copies.copy(
                integers, floats, self.context, self._scaling(name, "dst", "src")
            )

    def _floats(self, name: str, tag: str) -> Array:
        spec, arithmetic = self._specs[name], copies.PLAIN
        if is_integer(spec.dtype):
            arithmetic = self._scaling(
                name, *(("src", "dst") if spec.role.is_written else ("dst", "src"))
            )
        return self.program.buffer(
            name, self.program.layout(name, tag), "f32", arithmetic=arithmetic
        )

    def _scaling(self, name: str, floats: str, integers: str) -> copies.Arithmetic:
        """The arithmetic of a copy between a tensor's real values and its integers.

        `floats` and `integers` name the prefix of each one's operands: "src" or "dst".
        """
        quantization = self.problem.quantization
        assert quantization
        if self.program.specs[name].kind is Kind.WEIGHTS:
            return copies.Arithmetic({f"{floats}_scales": self.problem.weight_scales(name)})
        shift = np.array(quantization.shift * self.problem.shifts_in(name), np.int32)
        scale = np.array(quantization.scale, np.float32)
        return copies.Arithmetic({f"{floats}_scales": scale, f"{integers}_zero_points": shift})

    def matrices(self, *shape: int) -> Array:
        """Scratch matrices. Rows are an odd number of cache lines apart, to avoid set conflicts."""
        pitch = (ceil_div(shape[-1], _CACHE_LINE_FLOATS) | 1) * _CACHE_LINE_FLOATS
        rows = self.program.floats(prod(shape[:-1]) * pitch)
        return rows.reshape(*shape[:-1], pitch)[..., : shape[-1]]

    def every_step(self, matrix: Array) -> Array:
        """Broadcast one matrix, or one row, to all time steps."""
        return np.broadcast_to(matrix, (self.shape.t, self.shape.mb, matrix.shape[-1]))

    def gates_of(self, matrices: Array) -> list[Array]:
        return np.split(matrices, matrices.shape[-1] // self.shape.dhc, axis=-1)

    def copy(self, source: Array, target: Array, adds: bool = False) -> None:
        tensors = copies.view_tensor(source), copies.view_tensor(target)
        self.calls += copies.copy(*tensors, self.context, copies.ADDING if adds else copies.PLAIN)

    def multiply(
        self, a: Array, b: MatrixB, c: Array, bias: Array | None = None, adds: bool = False
    ) -> None:
        """Add the product c = a @ b, for all time steps at once."""
        fields = product_fields(self.context, all_rows(a), b, all_rows(c), bias, adds)
        self.calls.append(self.kernels.bind("matmul_run", fields))

    def add_recurrence(
        self, phases: list["Phase"], cell: dict[str, Array | list[Array]], reverse: bool
    ) -> None:
        """Add a call that runs the phases for each time step, from the last if `reverse`."""

        constants = {"relu_slope": _RELU_SLOPE}
        if quantization := self.problem.quantization:
            numbers = (quantization.scale, quantization.shift, *quantization.limits)
            names = ("state_scale", "state_shift", "state_min", "state_max")
            constants |= dict(zip(names, numbers, strict=True))

        def rows(view: Array) -> Fields:
            view = view[::-1] if reverse else view
            time_step, row_step = (each // FLOAT_BYTES for each in view.strides[:2])
            return {"data": view, "time_step": time_step, "row_step": row_step}

        def phase_fields(phase: Phase) -> Fields:
            a, c = rows(phase.a), rows(phase.c)
            operands = {
                name: [rows(each) for each in views] if isinstance(views, list) else rows(views)
                for name, views in (cell | phase.operands).items()
            }
            return {
                "product": product_fields(
                    self.context, a["data"][0], phase.b, c["data"][0], None, phase.adds
                ),
                "a_time_step": a["time_step"],
                "c_time_step": c["time_step"],
                "lag": phase.lag,
                "function": self.kernels.lib.rnn_find(phase.function.encode()),
                "cell": operands | constants,
            }

        fields = {
            "steps": self.shape.t,
            "phase_count": len(phases),
            "phases": [*map(phase_fields, phases)],
        }
        self.calls.append(self.kernels.bind("rnn_run", fields))


class Phase(NamedTuple):
    """c = a @ b, then a function of rnn_cells.c, if one is named. See rnn/api.h."""

    a: Array
    b: MatrixB
    c: Array
    function: str
    operands: dict[str, Array | list[Array]] = {}  # noqa: RUF012
    adds: bool = False
    lag: int = 0


def all_rows(matrices: Array) -> Array:
    """View the matrices of all time steps as one, without a copy."""
    return matrices.reshape(prod(matrices.shape[:-1]), matrices.shape[-1], copy=False)
