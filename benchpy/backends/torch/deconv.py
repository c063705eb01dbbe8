"""PyTorch's transposed convolution."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Results
from benchpy.backends.torch.conv import Operands
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.deconv import Deconv
from benchpy.numerics.expectation import Tensors


def prepare(problem: Deconv, _: Tensors, context: Context) -> Plan:
    # PyTorch's output_padding extends the right end, by less than a stride.
    extra = [axis.padding - axis.right_padding for axis in problem.shape.axes]
    fits = all(0 <= more < stride for more, stride in zip(extra, problem.strides, strict=True))
    require(fits, "pads both ends alike, and gets another output size")
    # PyTorch's weights are [G x IC/G, OC/G, kernel]; channels last puts OC/G innermost.
    grouped, is_1d = bool(problem.shape.groups), len(problem.kernel) == 1
    free_1d, free_nd = ("acbx", "acxb") if grouped else ("bax", "bxa")
    free = free_1d if is_1d else free_nd
    operands, rank = Operands(problem, context, free), len(problem.kernel)
    dilation_factors = [each + 1 for each in problem.dilation]
    window = (problem.strides, problem.padding, dilation_factors, True, extra, problem.groups)

    def compute(
        src: torch.Tensor, weights: torch.Tensor, dst: torch.Tensor, bias: torch.Tensor | None
    ) -> Results:
        swapped = weights.transpose(-rank - 2, -rank - 1)
        filters = swapped.flatten(0, 1) if grouped else swapped
        if problem.is_forward:
            return {"dst": torch.convolution(src, filters, bias, *window)}
        diff_src, diff_weights, diff_bias = operands.gradients(src, filters, dst, window)
        if problem.is_for_weights:
            diff_weights = diff_weights.reshape(swapped.shape).transpose(-rank - 2, -rank - 1)
        return {"diff_src": diff_src, "diff_weights": diff_weights, "diff_bias": diff_bias}

    return operands.plan("convolution" if problem.is_forward else "convolution_backward", compute)
