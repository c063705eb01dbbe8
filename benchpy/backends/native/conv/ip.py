"""Plans an inner product as one matrix product per pass.

Integers, and outputs too few to fill a vector, use the convolution kernel instead.
"""

from math import prod

from benchpy.backends.native.common import copies, totals
from benchpy.backends.native.common.kernels import Call, Fields, kernels_for
from benchpy.backends.native.conv import direct, integers, weights
from benchpy.backends.native.conv.panels import ConvPanels
from benchpy.backends.native.conv.program import ConvProgram
from benchpy.backends.native.matmul.product import (
    MatrixB,
    panel_width,
    product_fields,
    suits_dots,
)
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.ip import Ip
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array


def prepare(problem: Ip, _: Tensors, context: Context) -> Plan:
    if problem.sums_integers or integers.suits_bf16_pairs(problem, context):
        return integers.prepare(problem, context)
    if problem.is_forward and ConvPanels(problem, context).arrangement == "DOTS":
        return direct.prepare(problem, context)
    if problem.is_for_weights and not problem.shape.mb:
        return weights.prepare(problem, context)
    planner = _IpPlanner(problem, context)
    if problem.is_forward:
        fields = planner.forward()
    else:
        fields = planner.for_weights() if problem.is_for_weights else planner.backward_data()
    product = planner.kernels.bind("matmul_run", fields)
    return planner.program.plan(f"{context.isa}:matmul", *planner.before, product)


class _IpPlanner:
    """Each image is one row of a matrix. `order` is its layout: abx if the larger of the operands
    with a fixed layout has that, and otherwise axb."""

    def __init__(self, problem: Ip, context: Context) -> None:
        self.problem, self.context = problem, context
        self.program, self.kernels = ConvProgram(problem, context), kernels_for(context.isa)
        self.before = totals.bias_gradient(self.program)
        self.inputs, self.outputs = prod(problem.shape.src[1:]), problem.shape.dst[1]
        layouts = (
            s.layout
            for n, s in self.program.specs.items()
            if (s.gradient_of or n) in ("weights", "src")
        )
        given = sorted(filter(None, layouts), key=lambda layout: -layout.size)
        self.order = "abx" if given and given[0].matches_tag("abx") else "axb"

    def forward(self) -> Fields:
        program, layout = self.program, self.program.layout("dst", "ab")
        epilogue = program.fused_epilogue("dst", layout)
        sums = program.floats(layout.size) if epilogue else program.buffer("dst", layout)
        bias = program.bias()
        src, dst = self._rows("src", self.order), sums.reshape(layout.shape)
        fields = product_fields(self.context, src, self._forward_weights(), dst, bias)
        return fields | {"epilogue": epilogue}

    def backward_data(self) -> Fields:
        """If the weights' layout is free, each pixel's channels are one part of the product."""
        diff_dst, diff_src = self._rows("diff_dst", "ab"), self._rows("diff_src", self.order)
        channels = self.problem.shape.ic
        if self.program.specs["weights"].layout or (self.order == "abx" and self.inputs > channels):
            b = self._plain_or_columns(len(diff_dst), self._rows("weights", self.order))
        elif suits_dots(len(diff_dst), self.inputs, self.outputs):
            b = MatrixB.plain(
                self._floats("weights", f"{self.order[1:]}a").reshape(self.inputs, -1).T
            )
        else:
            width = panel_width(self.kernels, channels, self.context.threads)
            data = self._floats("weights", f"Bxa{width}b")
            b = MatrixB(data.reshape(-1, self.inputs // channels, self.outputs, width), channels)
        return product_fields(self.context, diff_dst, b, diff_src)

    def for_weights(self) -> Fields:
        """One factor is transposed first: the narrower, unless the weights' layout decides."""
        layout = self.program.specs["diff_weights"].layout
        factors = [self._rows("diff_dst", "ab"), self._rows("src", self.order)]
        swapped = f"{self.order[1:]}a"
        swaps = layout.matches_tag(swapped) if layout else self.inputs < self.outputs
        left, right = factors[::-1] if swaps else factors
        transposed = self._transposed(left)
        sums = self._floats("diff_weights", swapped if swaps else self.order)
        return product_fields(
            self.context,
            transposed,
            self._plain_or_columns(len(transposed), right),
            sums.reshape(len(transposed), -1),
        )

    def _plain_or_columns(self, rows: int, matrix: Array) -> MatrixB:
        """A few long columns would leave most lanes idle, so they become dot products."""
        if suits_dots(rows, matrix.shape[1], len(matrix)):
            return MatrixB.plain(self._transposed(matrix).T)
        return MatrixB.plain(matrix)

    def _transposed(self, matrix: Array) -> Array:
        if 1 in matrix.shape:
            return matrix.reshape(matrix.shape[::-1])
        transposed = self.program.floats(matrix.size).reshape(matrix.shape[::-1])
        self.before += self._copy(matrix.T, transposed)
        return transposed

    def _copy(self, source: Array, target: Array) -> list[Call]:
        return copies.copy(copies.view_tensor(source), copies.view_tensor(target), self.context)

    def _forward_weights(self) -> MatrixB:
        layout, swapped = self.program.specs["weights"].layout, f"{self.order[1:]}a"
        if layout and layout.matches_tag(swapped):
            return MatrixB.plain(
                self._floats("weights", swapped).reshape(self.inputs, self.outputs)
            )
        if layout and layout.matches_tag(self.order):
            return MatrixB.plain(self._rows("weights", self.order).T)
        width = panel_width(self.kernels, self.outputs, self.context.threads)
        data = self._floats("weights", f"A{self.order[1:]}{width}a")
        return MatrixB(data.reshape(-1, 1, self.inputs, width), self.outputs)

    def _rows(self, name: str, tag: str) -> Array:
        count, *rest = self.program.specs[name].shape
        return self._floats(name, tag).reshape(count, prod(rest))

    def _floats(self, name: str, tag: str) -> Array:
        return self.program.buffer(name, self.program.layout(name, tag), "f32")
