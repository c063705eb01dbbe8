"""Describes a batch of matrix products to the planner of the typed product."""

from math import prod

import numpy as np

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.kernels import Fields, kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.matmul import instructions, product
from benchpy.backends.native.matmul.factors import Factor, Sizes
from benchpy.backends.native.matmul.instructions import Instruction
from benchpy.backends.native.matmul.micro_kernels import Case, Method, method_for, suits_dots
from benchpy.backends.native.matmul.results import results_in
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.matmul import Matmul
from benchpy.numerics.epilogue import Step
from benchpy.tensors import tags
from benchpy.tensors.dtypes import Array, is_packed
from benchpy.tensors.layout import Layout

# The arrays in the order of the BatchOffsets struct.
BATCHED = (
    "src",
    "src_scales",
    "src_zero_points",
    "weights",
    "wei_scales",
    "wei_zero_points",
    "dst",
)


class Planner:
    def __init__(self, problem: Matmul, context: Context) -> None:
        self.problem, self.context, self.shape = problem, context, problem.shape
        self.program, self.kernels = Program(problem, context), kernels_for(context.isa)
        self.rank = len(problem.dst_shape)
        self.sums_integers = problem.sums_integers and self.shape.k > 0
        # The layout in which the kernel gets each array.
        self.layouts: dict[str, Layout] = {}

    def plan(self) -> Plan:
        program = self.program
        instruction, dst, a = self.instruction(), self.destination(), self.source()
        sizes = self._sizes()
        case = Case(self.context, sizes, a, self.weights(sizes), instruction)
        method = method_for(case)
        if not case.b.is_plain:
            case = case._replace(b=self.packed_weights(case, method))
        bias, steps = self._bias_and_steps()
        results = results_in(program, method, "dst", dst, steps, self.rank - 1)
        results |= {"bias": bias, "c_row_step": strides(dst)[-2]}
        if sizes.batch > 1:
            offsets = {BATCHED.index(name): self.offsets(x) for name, x in self.layouts.items()}
            results["batch_offsets"] = product.batch_offsets(offsets)
        call = product.bind(case, method, results)
        return program.plan(f"{self.context.isa}:{method.name}", call)

    def instruction(self) -> Instruction:
        if self.sums_integers:
            return instructions.for_integers(self.problem, self.context)
        is_scaled = self.problem.operands.keys() & {"src_scales", "wei_scales"}
        a_type, b_type, *_ = self.problem.dt
        return instructions.for_floats(self.context, a_type, b_type, not is_scaled)

    def destination(self) -> Layout:
        self.layouts["dst"] = self.plain("dst", -1) or self.program.layout("dst", "abx")
        return self.layouts["dst"]

    def plain(self, name: str, *axes: int) -> Layout | None:
        """The tensor's own layout, if that is contiguous along one of these axes."""
        layout = self.program.specs[name].layout
        if not layout or layout.is_blocked:
            return None
        is_contiguous = any(strides(layout)[x] == 1 or layout.shape[x] == 1 for x in axes)
        return layout if is_contiguous else None

    def source(self) -> Factor:
        program, shape = self.program, self.shape
        layout = self.layouts["src"] = self.plain("src", -1, -2) or program.layout("src", "abx")
        data, steps = program.buffer("src", layout), strides(layout)[-2:]
        # A single row may be one of the many of a batch.
        if shape.m == 1 and len(shape.src) > 2 and (steps[1] == 1 or shape.k == 1):
            a = Factor(self.problem.dt[0], data, max(2, steps[0]) if shape.k > 1 else steps[0], 1)
        else:
            a = Factor.plain(self.problem.dt[0], data, (shape.m, shape.k), steps)
        if not self.sums_integers:
            return a._replace(**self.quantization("src"))
        if (zero_point := instructions.known_zero_point(self.problem)) is None:
            return a._replace(zero_points=self._grouped_values("src_zero_points"))
        return a._replace(zero_point=zero_point)

    def _sizes(self) -> Sizes:
        """If the whole batch has the same weights, its rows are those of one product."""
        shape, batch = self.shape, prod(self.shape.batch)
        is_dense = all(
            strides(each)[dim] == strides(each)[dim + 1] * each.shape[dim + 1]
            for each in (self.layouts["src"], self.layouts["dst"])
            for dim in range(self.rank - 2)
        )
        operands = (x for name, x in self.layouts.items() if name.startswith("src_"))
        has_same_operands = all(prod(each.shape[:-1]) == 1 for each in operands)
        if is_dense and has_same_operands and prod(shape.weights[:-2]) == 1:
            return Sizes(batch * shape.m, shape.n, shape.k)
        return Sizes(shape.m, shape.n, shape.k, batch)

    def weights(self, sizes: Sizes) -> Factor:
        """The weights as they lie, or without data if they are free or have to be packed whole."""
        shape, dtype, layout = self.shape, self.problem.dt[1], self.plain("weights", -1, -2)
        groups = {} if self.sums_integers else self.quantization("wei")
        if self.sums_integers and "wei_zero_points" in self.problem.operands:
            return Factor("s16")
        if dtype == "s32" or (dtype == "s16" and not self.sums_integers):
            return Factor("f32")._replace(**groups)
        if layout and is_packed(dtype):
            starts_bytes = all(step % 2 == 0 or step == 1 for step in strides(layout)[-2:])
            starts_bytes &= not (self.offsets(layout) % 2).any() and min(shape.k, shape.n) > 1
            layout = layout if starts_bytes and not self.sums_integers else None
        if not layout or (suits_dots(sizes) and strides(layout)[-2] != 1 and not groups):
            return Factor(dtype)._replace(**groups)
        self.layouts["weights"] = layout
        data = self.program.buffer("weights", layout, packs=True)
        b = Factor.plain(dtype, data, (shape.n, shape.k), strides(layout)[:-3:-1])
        return b._replace(**groups)

    def packed_weights(self, case: Case, method: Method) -> Factor:
        program, (*batch, row, column) = self.program, list(tags.LETTERS[: len(self.shape.weights)])
        layout = program.layout("weights", "".join(batch) + method.tag(row, column))
        self.layouts["weights"], dtype = layout, product.packed_type(case, method)
        arithmetic = copies.PLAIN
        if self.sums_integers:
            arithmetic = program.dequantizing(src_zero_points="wei_zero_points")
        data = program.buffer("weights", layout, dtype, arithmetic=arithmetic, packs=True)
        return product.packed(case, method, data)

    def quantization(self, argument: str) -> Fields:
        names = {kind: f"{argument}_{kind}" for kind in ("scales", "zero_points")}
        return {
            kind: self._grouped_values(name)
            for kind, name in names.items()
            if name in self.program.specs and self.shape.k
        }

    def _grouped_values(self, name: str) -> Fields:
        """The GroupedValues struct."""
        operand, program = self.problem.operands[name], self.program
        dtype = "s8" if operand.spec.dtype in ("s4", "u4") else operand.spec.dtype
        values, block = program.plain(name, dtype), operand.block or (1, 1)
        layout, (line, depth) = program.layout(name, "abx"), (-2, -1) if "src" in name else (-1, -2)
        line_group = block[line]
        if line == -1 and 1 < values.shape[-1] < self.shape.n:  # Each column needs a value.
            layout, line_group = Layout.from_tag("abx", (*values.shape[:-1], self.shape.n)), 1
            spread = copies.scratch_like(layout, self.context, dtype)
            source = copies.repeated(values, layout.shape, (*[1] * (values.ndim - 1), block[-1]))
            program.add_conversion(copies.copy(source, spread, self.context))
            values = spread.data
        self.layouts[name] = layout
        return {
            "data": values,
            "type": self.kernels.type_of(dtype),
            "line_group": line_group,
            "line_step": strides(layout)[line] if layout.shape[line] > 1 else 0,
            "depth_group": block[depth] if layout.shape[depth] > 1 else self.shape.k,
            "depth_step": strides(layout)[depth],
        }

    def _bias_and_steps(self) -> tuple[Array | None, list[Step]]:
        """Sums of floats start from a bias per column. Any other bias is a step of the epilogue."""
        steps, bias = epilogue_steps(self.problem), self.program.specs.get("bias")
        if self.problem.sums_integers or not bias:
            return None, steps
        if prod(bias.shape) == bias.shape[-1] == self.shape.n:
            return self.program.plain("bias", "f32"), steps
        return None, [Step("add", "bias"), *steps]

    def offsets(self, layout: Layout) -> Array:
        """Where each product of the batch starts."""
        offsets = np.zeros(self.shape.batch, np.int64)
        for dim, size in enumerate(layout.shape[:-2]):
            steps = np.arange(size) * strides(layout)[dim]
            offsets += steps.reshape(size, *[1] * (self.rank - 3 - dim))
        return offsets


def strides(layout: Layout) -> list[int]:
    return [blocks[0].stride for blocks in layout.dim_blocks]
