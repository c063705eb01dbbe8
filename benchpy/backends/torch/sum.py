"""A sum as a chain of PyTorch's additions."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.drivers.sum import Sum
from benchpy.numerics.expectation import Tensors


def prepare(problem: Sum, _: Tensors, context: Context) -> Plan:
    binding = Binding(problem, context, is_composite=True)
    (first, *others), dst = map(binding.tensor, problem.source_names), binding.tensor("dst")

    def total() -> Results:
        so_far = (
            first
            if problem.scales[0] == 1 and others
            else torch.mul(first, problem.scales[0], out=dst)
        )
        for source, scale in zip(others, problem.scales[1:], strict=True):
            so_far = torch.add(so_far, source, alpha=scale, out=dst)
        return {"dst": dst}

    return binding.plan("add", total)
