"""PyTorch's group normalization."""

from collections.abc import Callable
from math import prod

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Results
from benchpy.backends.torch.epilogue import require
from benchpy.backends.torch.normalization import GRADIENTS, Operands
from benchpy.drivers.gnorm import Gnorm
from benchpy.numerics.expectation import Tensors


def prepare(problem: Gnorm, _: Tensors, context: Context) -> Plan:
    given, shape = Operands(problem, context), problem.shape
    binding, src, scale, shift = given.binding, given.src, given.scale, given.shift
    require(scale is not None or shift is None, "takes a shift only together with a scale")
    sizes, as_needed = (shape.mb, shape.ic, prod(shape.spatial), shape.g), _conversion(src)
    if not problem.is_backward:
        return given.forward_plan(
            "native_group_norm",
            lambda: torch.native_group_norm(as_needed(src), scale, shift, *sizes, problem.eps),
        )
    diff_dst, saved = (
        binding.tensor("diff_dst"),
        (binding.tensor("mean"), given.inverse_deviation()),
    )

    def backward() -> Results:
        data = map(as_needed, (diff_dst, src))
        found = torch.ops.aten.native_group_norm_backward(
            *data, *saved, scale, *sizes, given.wanted
        )
        return dict(zip(GRADIENTS, found, strict=True))

    return binding.plan("native_group_norm_backward", backward)


def _conversion(src: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """These operators need dense tensors, with the usual strides even where a size is 1."""
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    order = formats.get(src.dim(), torch.contiguous_format)
    if src.is_cuda or src.is_contiguous() or not src.is_contiguous(memory_format=order):
        order = torch.contiguous_format
    strides = torch.empty(src.shape, device="meta", memory_format=order).stride()
    return lambda tensor: tensor.contiguous(memory_format=order).as_strided(src.shape, strides)
