"""PyTorch's transposed convolution."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Results
from benchpy.backends.torch.conv import Operands
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.deconv import Deconv
from benchpy.numerics.expectation import Tensors


def prepare(problem: Deconv, _: Tensors, context: Context) -> Plan:
    # Its output_padding lengthens the far end, by less than a stride.
    extra = [axis.padding - axis.right_padding for axis in problem.shape.axes]
    fits = all(0 <= more < stride for more, stride in zip(extra, problem.strides, strict=True))
    require(fits, "pads both ends alike, and gets another output size")
    # Its weights are [G x IC/G, OC/G, kernel]; channels last puts OC/G innermost.
    grouped, is_line = bool(problem.shape.groups), len(problem.kernel) == 1
    free = (("acxb", "acbx") if grouped else ("bxa", "bax"))[is_line]
    operands, rank = Operands(problem, context, free), len(problem.kernel)
    gaps = [each + 1 for each in problem.dilation]
    window = (problem.strides, problem.padding, gaps, True, extra, problem.groups)
    swapped = operands.weights.transpose(-rank - 2, -rank - 1)

    def filters() -> torch.Tensor:
        return swapped.flatten(0, 1) if grouped else swapped

    def forward() -> Results:
        return {"dst": torch.convolution(operands.src, filters(), operands.bias, *window)}

    def backward() -> Results:
        diff_src, diff_weights, diff_bias = operands.gradients(operands.src, filters(), window)
        if problem.is_for_weights:
            diff_weights = diff_weights.reshape(swapped.shape).transpose(-rank - 2, -rank - 1)
        return {"diff_src": diff_src, "diff_weights": diff_weights, "diff_bias": diff_bias}

    if problem.is_forward:
        return operands.binding.plan("convolution", forward)
    return operands.binding.plan("convolution_backward", backward)
