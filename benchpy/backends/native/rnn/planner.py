"""What the forward and backward planners of a recurrent network share."""

from math import prod
from typing import NamedTuple, Self

import numpy as np

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.kernels import FLOAT_BYTES, Call, Fields, ceil_div, kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.matmul import instructions, product
from benchpy.backends.native.matmul.factors import Factor, Sizes
from benchpy.backends.native.matmul.micro_kernels import Case, Method, method_for
from benchpy.backends.protocol import Context
from benchpy.drivers.rnn import Rnn
from benchpy.tensors.dtypes import Array, is_integer, numpy_type
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Kind

_CACHE_LINE_FLOATS = 16
# benchdnn uses this fixed value.
_RELU_SLOPE = 0.9
_READ_BY_CELLS = ("bias", "attention", "weights_peephole")


class Weights(NamedTuple):
    """One matrix for each gate, packed as [panel][gate][dword of the depth][column][term]."""

    data: Array
    columns: int
    instruction: instructions.Instruction

    def gates(self, first: int, stop: int) -> Self:
        return self._replace(data=self.data[:, first:stop])

    def stacked(self) -> Self:
        """Stack the gates along the depth, as a single matrix."""
        panels, _, _, *panel = self.data.shape
        data = self.data.reshape(panels, 1, -1, *panel, copy=False)
        return self._replace(data=data)


class RnnPlanner:
    """Collects the kernel calls of one pass. Per-step matrices are [step][batch][channel]."""

    def __init__(self, problem: Rnn, context: Context) -> None:
        self.problem, self.context, self.shape = problem, context, problem.shape
        self.kernels, self.program = kernels_for(context.isa), Program(problem, context)
        self.calls: list[Call] = []
        self._specs = problem.tensors()
        self._tensors: dict[str, Array] = {}

    def tensor(self, name: str) -> Array:
        """A tensor in layout abx. It keeps a 16-bit type, unless the cells read it themselves."""
        if name not in self._tensors:
            data = self._buffer(name, "abx", keeps_type=name not in _READ_BY_CELLS)
            self._tensors[name] = data.reshape(self._specs[name].shape)
        return self._tensors[name]

    def weights(self, name: str, transposed: bool) -> list[list[Weights]]:
        """The packed weights, indexed by layer and direction."""
        spec = self._specs[name]
        layers, directions, inputs, *gates, outputs = spec.shape
        columns, depth = (inputs, outputs) if transposed else (outputs, inputs)
        # The states are rounded to bf16 for a product of pairs. Stacked gates leave no room for the
        # padding of an odd depth.
        instruction = instructions.for_floats(self.context, spec.dtype, spec.dtype, depth % 2 == 0)
        free = Factor("f32" if is_integer(spec.dtype) else spec.dtype)
        case = Case(self.context, Sizes(self.shape.mb, columns, depth), free, free, instruction)
        method, last = method_for(case, needs_tile=True), "e" if gates else "d"
        order = (last, "c") if transposed else ("c", last)
        data = self._buffer(name, "ab" + method.tag(*order, "d" * len(gates)), keeps_type=True)
        panel = depth // method.per_dword, method.width, method.per_dword
        stacks = data.reshape(layers, directions, -1, prod(gates), *panel)
        return [[Weights(x, columns, instruction) for x in layer] for layer in stacks]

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

    def _buffer(self, name: str, tag: str, keeps_type: bool) -> Array:
        spec, arithmetic = self._specs[name], copies.PLAIN
        if is_integer(spec.dtype):
            arithmetic = self._scaling(
                name, *(("src", "dst") if spec.role.is_written else ("dst", "src"))
            )
        dtype = spec.dtype if keeps_type and not is_integer(spec.dtype) else "f32"
        return self.program.buffer(
            name, self.program.layout(name, tag), dtype, arithmetic=arithmetic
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
        self, a: Array, b: Weights | Array, c: Array, bias: Array | None = None, adds: bool = False
    ) -> None:
        """Add the product c = a @ b, for all time steps at once."""
        case, method = self._method(all_rows(a), b)
        results = _results(all_rows(c), adds) | {"bias": bias}
        self.calls.append(product.bind(case, method, results))

    def _method(self, a: Array, b: Weights | Array) -> tuple[Case, Method]:
        if not isinstance(b, Weights):
            sizes, plain = Sizes(len(a), b.shape[1], len(b)), Factor.of(b.T)
            instruction = instructions.for_floats(self.context, plain.dtype, plain.dtype)
            case = Case(self.context, sizes, Factor.of(a), plain, instruction)
            return case, method_for(case)
        _, gates, _, width, _ = b.data.shape
        panel_step, gate_step = (each // b.data.itemsize for each in b.data.strides[:2])
        weights = Factor(
            Factor.of(b.data[0, 0, 0]).dtype, b.data, packing=(panel_step, 0, gate_step)
        )
        sizes = Sizes(len(a), b.columns, a.shape[1], parts=gates)
        case = Case(self.context, sizes, Factor.of(a), weights, b.instruction)
        return case, method_for(case, needs_tile=True)._replace(width=width)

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
            case, method = self._method(a["data"][0], phase.b)
            tasks = product.tasks_for(case, method, may_split_depth=False)
            operands = {
                name: [rows(each) for each in views] if isinstance(views, list) else rows(views)
                for name, views in (cell | phase.operands).items()
            }
            return {
                "product": product.product_fields(
                    case, method, _results(c["data"][0], phase.adds), tasks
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
    b: Weights
    c: Array
    function: str
    operands: dict[str, Array | list[Array]] = {}  # noqa: RUF012
    adds: bool = False
    lag: int = 0


def _results(c: Array, adds: bool) -> Fields:
    return {"c": c, "c_row_step": c.strides[0] // FLOAT_BYTES, "accumulates": adds}


def all_rows(matrices: Array) -> Array:
    """View the matrices of all time steps as one, without a copy."""
    return matrices.reshape(prod(matrices.shape[:-1]), matrices.shape[-1], copy=False)
