"""PyTorch's batch normalization. The addition and the relu are operators of their own."""

from math import prod

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.bnorm import Bnorm
from benchpy.numerics.expectation import Tensors


def prepare(problem: Bnorm, _: Tensors, context: Context) -> Plan:
    binding = Binding(problem, context, is_composite=True)
    src, count = binding.tensor("src"), problem.shape.mb * prod(problem.shape.spatial)
    scale, shift, src_add, mean, variance = map(
        binding.optional, ("scale", "shift", "src_add", "mean", "variance")
    )
    trains = "G" not in problem.flags

    def normalized(
        mean: torch.Tensor | None, variance: torch.Tensor | None, trains: bool
    ) -> torch.Tensor:
        """Normalize. With a momentum of 1, the running statistics become those of the batch."""
        dst = torch.native_batch_norm(src, scale, shift, mean, variance, trains, 1, problem.eps)[0]
        dst = dst if src_add is None else dst.add_(src_add)
        return dst.relu_() if problem.has_relu else dst

    def training() -> Results:
        mean, unbiased = src.new_zeros(2, problem.shape.ic)
        dst = normalized(mean, unbiased, True)
        return {"dst": dst, "mean": mean, "variance": unbiased.mul_((count - 1) / count)}

    if problem.dir == "FWD_D" and trains:
        require(count > 1, "keeps the unbiased variance, which one value does not have")
        return binding.plan("native_batch_norm", training)
    if not problem.is_backward:
        return binding.plan(
            "native_batch_norm", lambda: {"dst": normalized(mean, variance, trains)}
        )

    # Compute what the forward pass would have saved.
    dst = normalized(mean, variance, False) if problem.has_relu else None
    saved = (mean, (binding.tensor("variance") + problem.eps).rsqrt()) if trains else (None, None)
    diff_dst, names = binding.tensor("diff_dst"), ("diff_src", "diff_scale", "diff_shift")
    wanted = [name in problem.tensors() for name in names]

    def backward() -> Results:
        passed = diff_dst if dst is None else torch.ops.aten.threshold_backward(diff_dst, dst, 0)
        found = torch.ops.aten.native_batch_norm_backward(
            passed, src, scale, mean, variance, *saved, trains, problem.eps, wanted
        )
        return dict(zip(names, found, strict=True)) | {"diff_src_add": passed}

    return binding.plan("native_batch_norm_backward", backward)
