"""Plans conv_depthwise_bytes.c: the weights in stacks of rows, and the tasks."""

from math import prod

from benchpy.backends.native.common import epilogue, window
from benchpy.backends.native.common.kernels import ceil_div, kernels_for
from benchpy.backends.native.conv.program import ConvProgram
from benchpy.backends.native.matmul import instructions
from benchpy.backends.native.matmul.instructions import Instruction
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.weighted import Weighted
from benchpy.tensors.layout import DimBlock, Layout

# The kernel widths and strides that have an instance.
_WINDOWS = ((3, 1), (3, 2), (5, 1), (5, 2), (7, 1))
_TASKS_PER_THREAD, _FEWEST_TASK_OUTPUTS = 8, 1 << 13


def supports(problem: Weighted, context: Context) -> bool:
    """Whether the kernel takes the shape of this depthwise convolution."""
    kernels = kernels_for(context.isa)
    if problem.is_transposed or len(problem.shape.axes) != 2 or not prod(problem.shape.src):
        return False
    _, height, width = window.geometry(problem)
    has_height = 1 < height.kernel <= kernels.lib.LARGEST_STACKED_WINDOW
    has_width = (width.kernel, width.stride) in _WINDOWS and width.gap == 1
    return has_height and has_width and problem.groups >= kernels.lanes


def prepare(problem: Weighted, context: Context, method: Instruction, impl: str) -> Plan:
    kernels, program = kernels_for(context.isa), ConvProgram(problem, context)
    (source, target), (_, height, width) = problem.data_names, window.geometry(problem)
    has_words = method.weights_type == "s16"
    rows = kernels.lib.STACKED_WORDS if has_words else kernels.lib.STACKED_BYTES
    shift, zero_point = method.shift_and_zero_point(
        program.specs[source].dtype, instructions.known_zero_point(problem) or 0
    )
    weights = program.buffer(
        "weights",
        _weights_layout(problem, rows, method.per_dword),
        method.weights_type,
        arithmetic=program.dequantizing(src_zero_points="wei_zero_points"),
    )
    most_parts = ceil_div(prod(program.specs[target].shape), _FEWEST_TASK_OUTPUTS)
    fields = {
        "threads": context.threads,
        "products": kernels.lib.WORDS if has_words else kernels.lib.BYTE_DOTS,
        "images": problem.shape.mb,
        "channels": problem.groups,
        "parts": min(
            problem.shape.mb * height.dst, context.threads * _TASKS_PER_THREAD, most_parts
        ),
        "height": height._asdict(),
        "width": width._asdict(),
        "in": program.buffer(source, program.layout(source, "axb")),
        "flip": shift & 0xFF,
        "zero_point": zero_point & 0xFF,
        "weights": weights,
        "epilogue": epilogue.fields(program, target, program.layout(target, "axb"))
        | {"has_integer_sums": True},
    }
    return program.plan(impl, kernels.bind("byte_depthwise_run", fields))


def _weights_layout(problem: Weighted, rows: int, per_dword: int) -> Layout:
    """[stack][column][channel][row of the stack], with zeros in the rest of each dword."""
    channels, _, _, height, width = shape = problem.weights_shape
    column, stacks, single = channels * per_dword, ceil_div(height, rows), (DimBlock(1, 1, 1),)
    blocks = (
        (DimBlock(channels, 1, per_dword),),
        single,
        single,
        (DimBlock(stacks, rows, width * column), DimBlock(rows, 1, 1)),
        (DimBlock(width, 1, column),),
    )
    return Layout(shape, blocks, stacks * width * column, zeroes_gaps=True)
