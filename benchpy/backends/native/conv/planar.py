"""A pointwise convolution in layout abx: one matrix product per image, with no reorder."""

from math import prod

import numpy as np

from benchpy.backends.native.conv.program import ConvProgram
from benchpy.backends.native.matmul import instructions
from benchpy.backends.native.matmul.factors import Factor, Sizes
from benchpy.backends.native.matmul.micro_kernels import Case, method_for
from benchpy.backends.native.matmul.product import B_OFFSET, C_OFFSET, batch_offsets, bind
from benchpy.backends.native.matmul.results import results_in
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.base.weighted import Weighted

# The lanes are pixels, and fewer than this leave too many lanes empty.
_MIN_PIXELS = 128


def supports(problem: Weighted) -> bool:
    if (
        problem.is_for_weights
        or problem.groups > 1
        or not problem.shape.mb
        or epilogue_steps(problem)
    ):
        return False
    layouts = [problem.tensors()[name].layout for name in problem.data_names]
    return (
        all(layout and layout.matches_tag("abx") for layout in layouts)
        and all(
            a.kernel == a.stride == 1 and a.input == a.output and not a.padding
            for a in problem.shape.axes
        )
        and prod(problem.shape.src[2:]) >= _MIN_PIXELS
    )


def prepare(problem: Weighted, context: Context) -> Plan:
    program, (inputs, outputs) = ConvProgram(problem, context), problem.group_channels
    (source, target), (images, _, *spatial) = problem.data_names, problem.shape.src
    weights = program.plain("weights").reshape(problem.weights_shape[-len(spatial) - 2], -1)
    a = Factor.of(weights.T if problem.swaps_channels else weights)
    b = Factor.of(program.plain(source).reshape(images, inputs, -1)[0].T)
    sizes = Sizes(outputs, prod(spatial), inputs, images)
    case = Case(context, sizes, a, b, instructions.for_floats(context, a.dtype, b.dtype))
    # Only the micro-kernels for floats that read b by rows add a bias to each row.
    method = method_for(case, needs_tile=b.bits <= 8)
    starts = np.arange(images) * sizes.columns
    results = results_in(program, method, target, program.layout(target, "abx"), [])
    results |= {
        "c_row_step": sizes.columns,
        "row_bias": program.bias(),
        "batch_offsets": batch_offsets({B_OFFSET: starts * inputs, C_OFFSET: starts * outputs}),
    }
    call = bind(case, method, results)
    return program.plan(f"{context.isa}:planar", call)
