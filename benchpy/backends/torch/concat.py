"""PyTorch's concatenation."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.drivers.concat import Concat
from benchpy.numerics.expectation import Tensors


def prepare(problem: Concat, _: Tensors, context: Context) -> Plan:
    binding = Binding(problem, context, only_moves=not problem.operands)
    sources, dst = [binding.tensor(name) for name in problem.source_names], binding.tensor("dst")
    scales = [binding.optional(f"msrc{number}_scales") for number in range(len(sources))]

    def concat() -> Results:
        parts = [
            x if scale is None else x * scale for x, scale in zip(sources, scales, strict=True)
        ]
        return {"dst": torch.cat(parts, problem.axis, out=dst)}

    return binding.plan("cat", concat)
