"""Plans a batch of matrix products, on floats or on integers."""

from math import gcd, prod

import numpy as np

from benchpy.backends.native.common import copies, epilogue
from benchpy.backends.native.common.kernels import FLOAT_BYTES, Fields, kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.matmul import integer_methods, product
from benchpy.backends.native.matmul.integer_methods import Method
from benchpy.backends.native.matmul.product import ROWS_PER_DWORD, Sizes
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.matmul import Matmul
from benchpy.errors import Unsupported
from benchpy.numerics.epilogue import Step
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags
from benchpy.tensors.dtypes import FLOATS, Array, is_packed, numpy_type
from benchpy.tensors.layout import Layout

_NAMES = {
    "B_IN_PLACE": "panels",
    "B_COPIED": "copied_panels",
    "B_STREAMED": "streamed",
    "B_DOTTED": "dots",
    "B_SWEPT": "sweeps",
    "B_OUTER": "outer",
}
_WEIGHT_OPERANDS = ("wei_scales", "wei_zero_points")


def prepare(problem: Matmul, _: Tensors, context: Context) -> Plan:
    planner = _Planner(problem, context)
    if not prod(problem.shape.dst):
        context.tensor("dst")
        return planner.program.plan(f"{context.isa}:empty")
    if not (problem.shape.k and (problem.sums_integers or planner.suits_bf16_pairs())):
        return planner.for_floats()
    for method in integer_methods.supporting(problem, context):
        impl = f"{context.isa}:{method.name}"
        if context.accepts(impl) and method.suits_weights(problem, context):
            return planner.for_integers(method, impl)
    raise Unsupported("Skip-impl option hit")


class _Planner:
    def __init__(self, problem: Matmul, context: Context) -> None:
        self.problem, self.context, self.shape = problem, context, problem.shape
        self.program, self.kernels = Program(problem, context), kernels_for(context.isa)
        self.rank = len(self.shape.dst)

    def for_floats(self) -> Plan:
        program, problem = self.program, self.problem
        names = ("src_scales", "src_zero_points") if self.shape.k else ()
        arithmetic = program.dequantizing(**{name: name for name in names})
        is_read_in_place = problem.dt[0] == "f32" and not arithmetic.operands
        src, dst = self._rows("src", is_read_in_place), self._rows("dst")
        sizes = self._sizes(src, dst)
        fields, method, offsets = self._float_weights(sizes)
        fields |= {
            "a": program.buffer("src", src, "f32", arithmetic=arithmetic),
            "a_row_step": _strides(src)[-2],
            "c_row_step": _strides(dst)[-2],
            "batch_offsets": self._table(sizes, src, offsets[0], dst, *offsets[1:]),
            **self._float_results(dst),
        }
        return program.plan(
            f"{self.context.isa}:{_NAMES[method]}", self.kernels.bind("matmul_run", fields)
        )

    def for_integers(self, method: Method, impl: str) -> Plan:
        """Rows of src are padded to whole dwords, and the padding has weights of zero."""
        program, per_dword = self.program, method.per_dword
        *outer, depth = list(tags.LETTERS[: self.rank])
        src = program.layout("src", f"{''.join(outer)}{depth.upper()}{per_dword}{depth}")
        dst = self._rows("dst")
        sizes = self._sizes(src, dst)._replace(depth=-(-self.shape.k // per_dword))
        width = product.panel_width(self.kernels, self.shape.n, self.context.threads)
        weights = self._panels(width, per_dword)
        data, zero_point = method.data(program, "src", src)
        zero_points = program.floats(sizes.depth) if zero_point else None
        if zero_points is not None:
            zero_points.view(numpy_type(method.data_type)).fill(zero_point)
        bias, steps = self._bias_and_steps()
        offsets = (self._offsets(each) // per_dword for each in (src, weights))
        fields = product.blocking(self.context, sizes, "B_INTEGERS", width, True) | {
            "products": getattr(self.kernels.lib, method.products),
            "a": data,
            "a_row_step": sizes.depth,
            "a_zero_points": zero_points,
            "b": self._interleaved(weights, method, width),
            "b_panel_step": sizes.depth * width,
            "c_row_step": _strides(dst)[-2],
            "batch_offsets": self._table(sizes, *offsets, dst),
            "bias": bias,
            "epilogue": self._epilogue(dst, steps)
            | {"has_integer_sums": self.problem.sums_integers},
        }
        return program.plan(impl, self.kernels.bind("matmul_run", fields))

    def suits_bf16_pairs(self) -> bool:
        """With an odd depth, src would need a padded copy. With few rows, memory is the limit."""
        shape = self.shape
        rows = prod(shape.dst[:-1]) // max(1, prod(shape.weights[:-2]))
        has_shape = (
            rows >= integer_methods.FEWEST_ROWS_TO_PACK and shape.n > product.MOST_DOTTED_COLUMNS
        )
        return (
            has_shape
            and shape.k % 2 == 0
            and integer_methods.has_bf16_pairs(self.problem, self.context)
        )

    def _interleaved(self, panels: Layout, method: Method, width: int) -> Array:
        """The weights in panels of dwords. Row-major ones have a kernel of their own for that."""
        program, spec = self.program, self.program.specs["weights"]
        arithmetic = program.dequantizing(src_zero_points="wei_zero_points")
        if not (spec.layout and spec.layout.matches_tag("abx")):
            return program.buffer("weights", panels, method.weights_type, arithmetic=arithmetic)
        row_major = program.layout("weights", "abx")
        rows = program.buffer("weights", row_major, method.weights_type, arithmetic=arithmetic)
        packed = program.floats(panels.size // method.per_dword)
        fields = {
            "threads": self.context.threads,
            "element_bytes": FLOAT_BYTES // method.per_dword,
            "matrices": prod(spec.shape[:-2]),
            "rows": self.shape.k,
            "columns": self.shape.n,
            "panel_width": width,
            "in": rows,
            "out": packed,
        }
        program.add_conversion([self.kernels.bind("interleave_run", fields)])
        return packed

    def _rows(self, name: str, may_be_strided: bool = True) -> Layout:
        """The tensor's own layout if its rows are contiguous, and otherwise the plain one."""
        layout = self.program.specs[name].layout
        if layout and may_be_strided and self._is_contiguous(layout, -1):
            return layout
        return self.program.layout(name, "abx")

    def _is_contiguous(self, layout: Layout, axis: int) -> bool:
        return not layout.is_blocked and (_strides(layout)[axis] == 1 or layout.shape[axis] == 1)

    def _sizes(self, src: Layout, dst: Layout) -> Sizes:
        """If the whole batch has the same weights, its rows are those of one product."""
        shape, batch = self.shape, prod(self.shape.batch)
        is_dense = all(
            _strides(each)[dim] == _strides(each)[dim + 1] * each.shape[dim + 1]
            for each in (src, dst)
            for dim in range(self.rank - 2)
        )
        if is_dense and prod(shape.weights[:-2]) == 1:
            return Sizes(batch * shape.m, shape.n, shape.k)
        return Sizes(shape.m, shape.n, shape.k, batch)

    def _float_weights(self, sizes: Sizes) -> tuple[Fields, str, list[Array]]:
        """Return the fields about b, the method, and the batch's offsets in b and its operands."""
        program, kernels, spec = self.program, self.kernels, self.program.specs["weights"]
        dtype = "f32" if spec.dtype in ("s32", "s16") else spec.dtype
        operands = [name for name in _WEIGHT_OPERANDS if name in program.specs and sizes.depth]
        group = self._group_size(operands)
        method, layout = self._method(sizes, dtype, bool(operands), group)
        width = product.panel_width(kernels, sizes.columns, self.context.threads)
        width = kernels.tile_vectors * kernels.lanes if method == "B_STREAMED" else width
        per_step = ROWS_PER_DWORD if is_packed(dtype) else 1
        if is_padded := layout is None:
            layout = self._panels(width, per_step)
            steps = {"b_row_step": width, "b_panel_step": _strides(layout)[-1] // per_step}
        else:
            is_row_major = method != "B_DOTTED" and self._is_contiguous(layout, -1)
            *_, row_step, column_step = _strides(layout)
            steps = product.plain_steps(row_step, column_step, width, is_row_major)
        fields = product.blocking(self.context, sizes, method, width, is_padded, group) | steps
        fields["b"] = program.buffer("weights", layout, dtype, packs=True)
        fields["b_type"] = kernels.type_of(dtype)
        offsets = [self._offsets(layout) // per_step]
        for name in _WEIGHT_OPERANDS:
            values, each = self._grouped_values(name) if name in operands else ({}, 0 * offsets[0])
            fields[name.removeprefix("wei_")] = values
            offsets.append(each)
        return fields, method, offsets

    def _method(
        self, sizes: Sizes, dtype: str, has_operands: bool, group: int
    ) -> tuple[str, Layout | None]:
        """Return how to read the weights, and their plain layout, or None for panels."""
        given = self.program.specs["weights"].layout
        is_row_major = bool(given and self._is_contiguous(given, -1)) and not is_packed(dtype)
        if dtype in FLOATS and not has_operands:
            if product.suits_dots(*sizes[:3]):
                columns = tags.plain_with_last({self.rank - 2}, self.rank)
                return "B_DOTTED", self.program.layout("weights", columns)
            if given and (is_row_major or self._is_contiguous(given, -2)):
                pitch = _strides(given)[-2] if is_row_major else 0
                # Only f32 can be read in place.
                method = product.plain_method(self.kernels, sizes, pitch, dtype == "f32")
                if dtype == "f32" or method in ("B_DOTTED", "B_SWEPT"):
                    return method, given
            elif dtype == "f32":
                return "B_IN_PLACE", None
        has_few_rows = sizes.rows <= self.kernels.lib.MAX_STREAMED_ROWS
        streams = has_few_rows and not (is_packed(dtype) and group % ROWS_PER_DWORD)
        return "B_STREAMED" if streams else "B_COPIED", given if is_row_major else None

    def _panels(self, width: int, per_dword: int) -> Layout:
        """[batch][panel][dword of rows][column][row in the dword]"""
        *batch, row, column = list(tags.LETTERS[: self.rank])
        if per_dword == 1:
            order = f"{column.upper()}{row}{width}{column}"
        else:
            order = f"{column.upper()}{row.upper()}{width}{column}{per_dword}{row}"
        return self.program.layout("weights", "".join(batch) + order)

    def _group_size(self, names: list[str]) -> int:
        """How many rows of the weights share their scale and zero point; 0 if all do."""
        operands = (self.problem.operands[name] for name in names)
        return gcd(*(each.block[-2] for each in operands if each.spec.shape[-2] > 1))

    def _grouped_values(self, name: str) -> tuple[Fields, Array]:
        """The GroupedValues struct, and the batch's offsets in it."""
        operand, program = self.problem.operands[name], self.program
        dtype = "s8" if operand.spec.dtype in ("s4", "u4") else operand.spec.dtype
        values = program.plain(name, dtype)
        layout, (*outer, groups, columns) = program.layout(name, "abx"), values.shape
        if 1 < columns < self.shape.n:  # The kernel needs a value for each column.
            layout = Layout.from_tag("abx", (*outer, groups, self.shape.n))
            block = (*[1] * (self.rank - 1), operand.block[-1])
            spread = copies.scratch_like(layout, self.context, dtype)
            source = copies.repeated(values, layout.shape, block)
            program.add_conversion(copies.copy(source, spread, self.context))
            values = spread.data
        fields = {
            "data": values,
            "type": self.kernels.type_of(dtype),
            "is_per_column": columns > 1,
            "group_size": operand.block[-2] if groups > 1 else self.shape.k,
            "group_step": layout.shape[-1],
        }
        return fields, self._offsets(layout)

    def _bias_and_steps(self) -> tuple[Array | None, list[Step]]:
        """Sums of floats start from a bias per column. Any other bias is a step of the epilogue."""
        steps, bias = epilogue_steps(self.problem), self.program.specs.get("bias")
        if self.problem.sums_integers or not bias:
            return None, steps
        if prod(bias.shape) == bias.shape[-1] == self.shape.n:
            return self.program.plain("bias", "f32"), steps
        return None, [Step("add", "bias"), *steps]

    def _float_results(self, dst: Layout) -> Fields:
        """The sums go straight to dst if nothing follows."""
        program, (bias, steps) = self.program, self._bias_and_steps()
        fields: Fields = {"bias": bias}
        is_f32 = self.problem.dt[2] == "f32"
        if steps or not is_f32:
            fields["epilogue"] = self._epilogue(dst, steps)
        needs_scratch = not is_f32 or any(each.kind == "sum" for each in steps)
        return fields | {
            "c": program.floats(dst.size) if needs_scratch else program.buffer("dst", dst)
        }

    def _epilogue(self, dst: Layout, steps: list[Step]) -> Fields:
        return epilogue.fields(self.program, "dst", dst, axis=self.rank - 1, steps=steps)

    def _offsets(self, layout: Layout) -> Array:
        """Where each product of the batch starts."""
        offsets = np.zeros(self.shape.batch, np.int64)
        for dim, size in enumerate(layout.shape[:-2]):
            steps = np.arange(size) * _strides(layout)[dim]
            offsets += steps.reshape(size, *[1] * (self.rank - 3 - dim))
        return offsets

    def _table(self, sizes: Sizes, *tensors: Layout | Array) -> Array | None:
        if sizes.batch == 1:
            return None
        return product.batch_offsets(
            *(self._offsets(x) if isinstance(x, Layout) else x for x in tensors)
        )


def _strides(layout: Layout) -> list[int]:
    return [blocks[0].stride for blocks in layout.dim_blocks]
