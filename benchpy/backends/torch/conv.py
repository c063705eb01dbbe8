"""PyTorch's convolution."""

from itertools import chain

import torch
from torch.nn import functional

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.device import Device, Results, require
from benchpy.drivers.conv import Conv
from benchpy.drivers.data import Tensors


def prepare(problem: Conv, _: Tensors, context: Context) -> Plan:
    require(problem.alg != "wino", "cannot be asked for Winograd's algorithm")
    device, axes, specs = Device(problem, context), problem.shape.axes, problem.tensors()
    # Channels last is what its CPU and GPU kernels take without a conversion.
    free = "axb" if axes[1:] else "abx"
    src, dst = (
        device.tensor(name if name in specs else f"diff_{name}", free) for name in ("src", "dst")
    )
    free_weights = "abxc" if problem.shape.groups and axes[1:] else free
    weights = device.tensor("diff_weights" if problem.is_for_weights else "weights", free_weights)
    bias = device.optional("bias")
    # It pads both ends alike. Any other padding is added to the input, as part of the call.
    is_even = all(0 <= axis.padding - axis.right_padding < axis.stride for axis in axes)
    padding = problem.padding if is_even else (0,) * len(axes)
    ends = [*chain(*((axis.padding, axis.right_padding) for axis in reversed(axes)))]
    gaps = [each + 1 for each in problem.dilation]
    window = (problem.strides, padding, gaps, False, [0] * len(axes), problem.groups)

    def operands() -> tuple[torch.Tensor, torch.Tensor]:
        filters = weights.flatten(0, 1) if problem.shape.groups else weights
        return src if is_even else _padded(src, ends), filters

    def forward() -> Results:
        return {"dst": torch.convolution(*operands(), bias, *window)}

    def backward() -> Results:
        wanted = [not problem.is_for_weights, problem.is_for_weights, bool(problem.bias_type)]
        diff_src, diff_weights, diff_bias = torch.ops.aten.convolution_backward(
            dst, *operands(), [dst.shape[1]], *window, wanted
        )
        if problem.is_for_weights:
            return {"diff_weights": diff_weights.view(weights.shape), "diff_bias": diff_bias}
        return {"diff_src": diff_src if is_even else _padded(diff_src, [-each for each in ends])}

    name = "convolution_backward" if problem.dir.startswith("BWD") else "convolution"
    compute = backward if problem.dir.startswith("BWD") else forward
    return device.plan(name if is_even else f"{name}+pad", compute)


def _padded(tensor: torch.Tensor, ends: list[int]) -> torch.Tensor:
    """A negative end cuts. That comes second, since it may cut off all that there was."""
    longer = functional.pad(tensor, [max(each, 0) for each in ends])
    return functional.pad(longer, [min(each, 0) for each in ends]) if min(ends) < 0 else longer
