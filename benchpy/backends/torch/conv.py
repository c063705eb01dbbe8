"""PyTorch's convolution."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import torch
from torch.nn import functional

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch import direct, packing
from benchpy.backends.torch.binding import Binding, Results
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.base.weighted import Weighted
from benchpy.drivers.conv import Conv
from benchpy.numerics.expectation import Tensors


class Operands:
    """The tensors of conv, deconv or ip. Where a pass has only a tensor's gradient, it is that."""

    def __init__(
        self, problem: Weighted, context: Context, free_weights: str, free: str = ""
    ) -> None:
        """`free_weights` and `free` are the layouts for weights and data whose tag is `any`."""
        require(problem.algorithm != "wino", "cannot be asked for Winograd's algorithm")
        self._problem, specs = problem, problem.tensors()
        is_composite = not problem.is_forward or problem.shape.is_reversed
        self.binding = binding = Binding(problem, context, is_composite)
        scatters = problem.is_transposed and problem.driver != "ip"
        require(problem.dt[0] == "f32" or not scatters, "may add overlapping windows in 16 bits")
        # PyTorch's CPU and GPU kernels take channels last without a conversion.
        free = free or ("axb" if problem.kernel[1:] else "abx")
        self.src, self.weights, self.dst = (
            binding.tensor(name if name in specs else f"diff_{name}", tag)
            for name, tag in (("src", free), ("weights", free_weights), ("dst", free))
        )
        self.bias = binding.optional("bias") if problem.sums_start_from_bias else None

    def plan(self, operator: str, compute: Callable[..., Results]) -> Plan:
        """`compute` takes src, weights, dst and bias."""
        operands = self.src, self.weights, self.dst
        if self.binding.is_gpu and not self._problem.allows_winograd:
            operator += direct.choose_settings(partial(compute, bias=None), operands)
        return self.binding.plan(operator, partial(compute, *operands, self.bias))

    def gradients(
        self,
        src: torch.Tensor,
        filters: torch.Tensor,
        dst: torch.Tensor,
        window: tuple[object, ...],
    ) -> tuple[torch.Tensor, ...]:
        """Return the gradients of src, weights and bias. Only those of this pass are computed."""
        problem = self._problem
        wanted = [not problem.is_for_weights, problem.is_for_weights, bool(problem.bias_type)]
        found = torch.ops.aten.convolution_backward(
            dst, src, filters, [dst.shape[1]], *window, wanted
        )
        return tuple(found)


def prepare(problem: Conv, _: Tensors, context: Context) -> Plan:
    axes = problem.shape.axes
    given = Operands(
        problem, context, ("abxc" if problem.shape.groups else "axb") if axes[1:] else "abx"
    )
    # PyTorch pads both ends equally. For any other padding, the timed call pads the input itself.
    is_even = all(0 <= axis.padding - axis.right_padding < axis.stride for axis in axes)
    padding = problem.padding if is_even else (0,) * len(axes)
    ends = [*chain(*((axis.padding, axis.right_padding) for axis in reversed(axes)))]
    dilation_factors = [each + 1 for each in problem.dilation]
    window = (problem.strides, padding, dilation_factors, False, [0] * len(axes), problem.groups)

    def compute(
        src: torch.Tensor, weights: torch.Tensor, dst: torch.Tensor, bias: torch.Tensor | None
    ) -> Results:
        filters = weights.flatten(0, 1) if problem.shape.groups else weights
        src = src if is_even else _padded(src, ends)
        if problem.is_forward:
            return {"dst": torch.convolution(src, filters, bias, *window)}
        diff_src, diff_weights, diff_bias = given.gradients(src, filters, dst, window)
        if problem.is_for_weights:
            return {"diff_weights": diff_weights.view(weights.shape), "diff_bias": diff_bias}
        return {"diff_src": diff_src if is_even else _padded(diff_src, [-each for each in ends])}

    if is_even and packing.may_pack(problem, context):
        filters = given.weights.flatten(0, 1) if problem.shape.groups else given.weights
        steps = padding, problem.strides, dilation_factors
        if layer := packing.convolution(filters, given.bias, given.src, *steps, problem.groups):
            return given.binding.plan("convolution_packed", lambda: {"dst": layer(given.src)})
    name = "convolution" if problem.is_forward else "convolution_backward"
    return given.plan(name if is_even else f"{name}+pad", compute)


def _padded(tensor: torch.Tensor, ends: list[int]) -> torch.Tensor:
    """Pad, and crop where an amount is negative. Cropping is second, as it may remove all data."""
    longer = functional.pad(tensor, [max(each, 0) for each in ends])
    return functional.pad(longer, [min(each, 0) for each in ends]) if min(ends) < 0 else longer
