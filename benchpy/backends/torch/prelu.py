"""PyTorch's prelu. The kernels behind it take weights that broadcast in any way."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.drivers.prelu import Prelu
from benchpy.numerics.expectation import Tensors


def prepare(problem: Prelu, _: Tensors, context: Context) -> Plan:
    axes = problem.shape.differing_axes
    binding = Binding(problem, context, is_composite=problem.is_backward and bool(axes))
    src, weights = binding.tensor("src"), binding.tensor("weights", problem.stag[0])
    if not problem.is_backward:
        return binding.plan("prelu", lambda: {"dst": torch.ops.aten._prelu_kernel(src, weights)})
    diff_dst = binding.tensor("diff_dst")

    def backward() -> Results:
        diff_src, terms = torch.ops.aten._prelu_kernel_backward(diff_dst, src, weights)
        return {"diff_src": diff_src, "diff_weights": terms.sum_to_size(weights.shape)}

    return binding.plan("prelu_backward", backward)
