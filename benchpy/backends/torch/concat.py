"""PyTorch's concatenation."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.device import Device, Results
from benchpy.drivers.concat import Concat
from benchpy.drivers.data import Tensors


def prepare(problem: Concat, _: Tensors, context: Context) -> Plan:
    device = Device(problem, context, only_moves=not problem.operands)
    sources, dst = [device.tensor(name) for name in problem.source_names], device.tensor("dst")
    scales = [device.optional(f"msrc{number}_scales") for number in range(len(sources))]

    def concat() -> Results:
        parts = [
            x if scale is None else x * scale for x, scale in zip(sources, scales, strict=True)
        ]
        return {"dst": torch.cat(parts, problem.axis, out=dst)}

    return device.plan("cat", concat)
