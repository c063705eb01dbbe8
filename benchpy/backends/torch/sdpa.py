"""PyTorch's scaled dot-product attention."""

import torch
from torch.nn import functional

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results, gradients
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.sdpa import Sdpa
from benchpy.numerics.expectation import Tensors


def prepare(problem: Sdpa, _: Tensors, context: Context) -> Plan:
    require(len(set(problem.dt)) == 1, "takes one data type for all tensors")
    binding, shape = Binding(problem, context, converts=True), problem.shape
    mask = binding.optional("mask")
    require(mask is None or problem.mdt in ("f32", problem.dt[0]), "has no such type of mask")
    free_tags = {"query": "abx", "key": "abdc", "value": "abx"}
    inputs = {
        name: binding.tensor(name, tag).requires_grad_(problem.dir == "BWD_D")
        for name, tag in free_tags.items()
    }
    query, key, value = inputs.values()
    if offset := problem.causal_offset:  # Its own causal mask starts at the top left.
        mask = torch.ones(shape.queries, shape.keys, dtype=torch.bool, device=query.device)
        mask = mask.tril(offset)

    def forward() -> Results:
        dst = functional.scaled_dot_product_attention(
            query, key.mT, value, mask, is_causal=offset == 0, enable_gqa=shape.group > 1
        )
        return {"dst": dst}

    compute = gradients(forward(), inputs, binding) if problem.dir == "BWD_D" else forward
    return binding.plan("scaled_dot_product_attention", compute)
