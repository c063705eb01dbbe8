"""PyTorch's batch normalization. The addition and the relu are operators of their own."""

from math import prod

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.bnorm import Bnorm
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import FLOATS

_GRADIENTS = ("diff_src", "diff_scale", "diff_shift")


def prepare(problem: Bnorm, _: Tensors, context: Context) -> Plan:
    # On a GPU, 16-bit data goes with parameters in f32.
    is_mixed = context.engine != "cpu" and problem.dt in FLOATS
    binding = Binding(problem, context, not is_mixed or "A" in problem.flags, converts=is_mixed)
    src, count = binding.tensor("src"), problem.shape.mb * prod(problem.shape.spatial)
    scale, shift, src_add, mean, variance = map(
        binding.optional, ("scale", "shift", "src_add", "mean", "variance")
    )
    trains, eps = "G" not in problem.flags, problem.eps
    if binding.is_gpu:  # cuDNN needs both parameters, and PyTorch's own gradient needs the scale.
        ones = torch.ones(problem.shape.ic, device=src.device)
        scale, shift = ones if scale is None else scale, 0 * ones if shift is None else shift

    def normalize(*statistics: torch.Tensor | None, trains: bool) -> tuple[torch.Tensor, ...]:
        """With a momentum of 1, the running statistics become those of the batch."""
        return tuple(
            torch._batch_norm_impl_index(src, scale, shift, *statistics, trains, 1, eps, True)
        )

    def finished(dst: torch.Tensor) -> torch.Tensor:
        dst = dst if src_add is None else dst.add_(src_add)
        return dst.relu_() if problem.has_relu else dst

    def training() -> Results:
        mean, unbiased = torch.zeros(2, problem.shape.ic, device=src.device)
        dst = finished(normalize(mean, unbiased, trains=True)[0])
        return {"dst": dst, "mean": mean, "variance": unbiased.mul_((count - 1) / count)}

    if problem.dir == "FWD_D" and trains:
        require(count > 1, "keeps the unbiased variance, which one value does not have")
        return binding.plan("native_batch_norm", training)
    if not problem.is_backward:
        return binding.plan(
            "native_batch_norm",
            lambda: {"dst": finished(normalize(mean, variance, trains=trains)[0])},
        )

    # Compute what the forward pass would have saved, and ask it which library it runs on.
    dst = finished(normalize(mean, variance, trains=False)[0]) if problem.has_relu else None
    saved = (mean, (binding.tensor("variance") + eps).rsqrt())
    reserve, library = normalize(None, None, trains=True)[-2:]
    diff_dst, wanted = (
        binding.tensor("diff_dst"),
        [name in problem.tensors() for name in _GRADIENTS],
    )

    def backward() -> Results:
        passed = diff_dst if dst is None else torch.ops.aten.threshold_backward(diff_dst, dst, 0)
        found = torch.ops.aten._batch_norm_impl_index_backward(
            library if trains else 0,
            src,
            passed,
            scale,
            mean,
            variance,
            *saved,
            trains,
            eps,
            wanted,
            reserve,
        )
        return dict(zip(_GRADIENTS, found, strict=True)) | {"diff_src_add": passed}

    return binding.plan("native_batch_norm_backward", backward)
