"""Describes each pass of an inner product to the planner of the typed product.

Zero points that no matrix product takes, and sums of nothing, use the convolution kernel instead.
"""

from math import prod

from benchpy.backends.native.common import copies, totals
from benchpy.backends.native.common.kernels import Fields, kernels_for
from benchpy.backends.native.conv import integers, weights
from benchpy.backends.native.conv.program import ConvProgram
from benchpy.backends.native.matmul import instructions, product
from benchpy.backends.native.matmul.factors import Factor, Sizes
from benchpy.backends.native.matmul.micro_kernels import Case, Method, method_for, suits_dots
from benchpy.backends.native.matmul.results import results_in
from benchpy.backends.protocol import Context, Plan, Tensor
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.ip import Ip
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array, exact_type
from benchpy.tensors.layout import Layout


def prepare(problem: Ip, _: Tensors, context: Context) -> Plan:
    has_odd_zero_points = (
        "wei_zero_points" in problem.operands or instructions.known_zero_point(problem) is None
    )
    if problem.sums_integers and has_odd_zero_points:
        return integers.prepare(problem, context)
    if problem.is_for_weights and not problem.shape.mb:
        return weights.prepare(problem, context)
    return _IpPlanner(problem, context).plan()


class _IpPlanner:
    """Each image is one row of a matrix. `order` is its layout: abx if the larger of the operands
    with a fixed layout has that, and otherwise axb."""

    def __init__(self, problem: Ip, context: Context) -> None:
        self.problem, self.context = problem, context
        self.program, self.kernels = ConvProgram(problem, context), kernels_for(context.isa)
        self.inputs, self.outputs = prod(problem.shape.src[1:]), problem.shape.dst[1]
        layouts = (
            s.layout
            for n, s in self.program.specs.items()
            if (s.gradient_of or n) in ("weights", "src")
        )
        given = sorted(filter(None, layouts), key=lambda layout: -layout.size)
        is_planar = given and (given[0].matches_tag("abx") or given[0].matches_tag("bxa"))
        self.order = "abx" if is_planar else "axb"
        # The layout of the weights with the output channels innermost.
        self.swapped = f"{self.order[1:]}a"

    def plan(self) -> Plan:
        problem, program = self.problem, self.program
        before = totals.bias_gradient(program)
        if problem.is_for_weights:
            name, (tag, a, b) = "diff_weights", self._for_weights()
        elif problem.is_forward:
            name, tag, a, b = "dst", "ab", self._rows("src", self.order), self._weights()
        else:
            name, tag, a, b = (
                "diff_src",
                self.order,
                self._rows("diff_dst", "ab"),
                self._weights().T,
            )
        case, method = self._method(a, b)
        steps = epilogue_steps(problem) if problem.is_forward else []
        results: Fields = results_in(program, method, name, program.layout(name, tag), steps)
        results |= {"bias": program.bias(), "c_row_step": len(b)}
        call = product.bind(case, method, results)
        impl = (
            "matmul"
            if method.instruction is instructions.FLOATS
            else f"direct_{method.instruction.name}"
        )
        return program.plan(f"{self.context.isa}:{impl}", *before, call)

    def _method(self, a: Array, b: Array) -> tuple[Case, Method]:
        """Both are [line][term]."""
        problem, context = self.problem, self.context
        sizes, left, right = Sizes(len(a), len(b), a.shape[1]), Factor.of(a), Factor.of(b)
        if problem.sums_integers:
            instruction = instructions.for_integers(problem, context, "direct_")
            left = left._replace(zero_point=instructions.known_zero_point(problem) or 0)
        else:
            instruction = instructions.for_floats(context, left.dtype, right.dtype)
        is_free = not problem.is_for_weights and not self.program.specs["weights"].layout
        # A few long columns would leave most lanes idle, so they become dot products.
        if not is_free and (right.has_contiguous_lines or not suits_dots(sizes)):
            case = Case(context, sizes, left, right, instruction)
            return case, method_for(case)
        case = Case(context, sizes, left, Factor(right.dtype), instruction)
        method = method_for(case)
        layout = Layout.from_tag(method.tag("b", "a"), b.shape)
        packed = copies.scratch_tensor(
            layout, context, exact_type(product.packed_type(case, method))
        )
        self._copy(b, packed, is_free)
        return case._replace(b=product.packed(case, method, packed.data)), method

    def _copy(self, source: Array, target: Tensor, is_constant: bool) -> None:
        calls = copies.copy(copies.view_tensor(source), target, self.context)
        if not is_constant:
            self.program.add_conversion(calls)
            return
        for call in calls:
            call()

    def _for_weights(self) -> tuple[str, Array, Array]:
        """The narrower factor gives the rows, unless the weights' layout decides."""
        layout = self.program.specs["diff_weights"].layout
        diff_dst, src = self._rows("diff_dst", "ab").T, self._rows("src", self.order).T
        swaps = self.inputs < self.outputs
        if layout and layout.matches_tag(self.swapped) != layout.matches_tag(self.order):
            swaps = layout.matches_tag(self.swapped)
        return (self.swapped, src, diff_dst) if swaps else (self.order, diff_dst, src)

    def _weights(self) -> Array:
        """[output][input]"""
        layout = self.program.specs["weights"].layout
        if layout and layout.matches_tag(self.swapped) and not layout.matches_tag(self.order):
            return self._buffer("weights", self.swapped).reshape(self.inputs, self.outputs).T
        return self._rows("weights", self.order)

    def _rows(self, name: str, tag: str) -> Array:
        count, *rest = self.program.specs[name].shape
        return self._buffer(name, tag)[: count * prod(rest)].reshape(count, prod(rest))

    def _buffer(self, name: str, tag: str) -> Array:
        return self.program.buffer(name, self.program.layout(name, tag))
