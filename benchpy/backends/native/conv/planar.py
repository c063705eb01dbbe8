"""A pointwise convolution in layout abx: one matrix product per image, with no reorder."""

from math import prod

import numpy as np

from benchpy.backends.native.common.kernels import kernels_for
from benchpy.backends.native.conv.program import ConvProgram
from benchpy.backends.native.matmul.product import MatrixB, batch_offsets, product_fields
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
    source, target = (program.data(name) for name in problem.data_names)
    swapped = "acbx" if problem.shape.groups else "bax"
    weights = program.data("weights", swapped if problem.swaps_channels else "abx")
    assert source is not None and target is not None and weights is not None
    images, pixels = problem.shape.mb, prod(problem.shape.src[2:])
    planes = MatrixB.plain(source.reshape(images, inputs, pixels)[0])
    first = target.reshape(images, outputs, pixels)[0]
    fields = product_fields(context, weights.reshape(outputs, inputs), planes, first, batch=images)
    starts = (np.arange(images) * channels * pixels for channels in (0, inputs, outputs))
    fields |= {"row_bias": program.bias(), "batch_offsets": batch_offsets(*starts)}
    return program.plan(
        f"{context.isa}:planar", kernels_for(context.isa).bind("matmul_run", fields)
    )
