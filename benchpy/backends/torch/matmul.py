"""PyTorch's matrix products."""

from collections.abc import Callable
from functools import partial

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch import packing
from benchpy.backends.torch.binding import Binding
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.matmul import Matmul
from benchpy.drivers.matmul.groups import ROWS, Groups
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.spec import Role


def prepare(problem: Matmul, _: Tensors, context: Context) -> Plan:
    specs, rank = problem.tensors(), len(problem.shape.dst)
    quantized = (each.spec.belongs_to in ("src", "weights") for each in problem.operands.values())
    require(not any(quantized), "has no general product of quantized operands")
    if problem.groups:
        return _product_for_each_group(problem, problem.groups, context)
    if problem.dt == ("s8", "s8", "s32") and rank == 2 and len(specs) == 3 and not problem.post_ops:
        binding = Binding(problem, context, converts=True)
        factors = binding.tensor("src"), binding.tensor("weights")
        return binding.plan("int_mm", lambda: {"dst": torch._int_mm(*factors)})
    # A fused bias needs matrices, or two equal batches.
    is_fused = rank == 2 or (rank == 3 and problem.shape.src[0] == problem.shape.weights[0])
    binding = Binding(problem, context, is_composite="bias" in specs and not is_fused)
    src, bias = binding.tensor("src"), binding.optional("bias")
    # A linear layer's weights are transposed. Without oneDNN, 16-bit products are far faster so.
    is_layer = packing.may_pack(problem, context) and rank == 2
    weights = binding.tensor("weights", "ba" if is_layer else "abx")
    if is_layer and (bias is None or bias.shape == (1, problem.shape.n)):
        row = None if bias is None else bias[0]
        if layer := packing.linear(weights.T, row, len(src)):
            return binding.plan("matmul_packed", lambda: {"dst": layer(src)})
    # Writing into dst spares it the page faults of a new tensor.
    is_plain = specs["dst"].role is Role.OUTPUT and (
        not specs["dst"].layout or specs["dst"].layout.matches_tag("abx")
    )
    out = binding.tensor("dst") if is_plain else None
    if bias is not None and is_fused:
        name = "addmm" if rank == 2 else "baddbmm"
        fused = partial(getattr(torch, name), bias, src, weights, out=out)
        return binding.plan(name, lambda: {"dst": fused()})
    product = partial(torch.matmul, src, weights, out=out)
    return binding.plan(
        "matmul", lambda: {"dst": product() if bias is None else product().add_(bias)}
    )


def _product_for_each_group(problem: Matmul, groups: Groups, context: Context) -> Plan:
    dst_spec = problem.tensors()["dst"]
    require(dst_spec.role is Role.OUTPUT, "has no grouped product that adds to dst")
    binding = Binding(problem, context, unread="offsets")
    splits_rows, bias = groups.axis == ROWS, binding.optional("bias")
    src, dst = binding.tensor("src"), binding.tensor("dst")
    packs = splits_rows and packing.may_pack(problem, context)
    weights = binding.tensor("weights", "acb" if packs else "abx")
    calls: list[Callable[[], object]] = []
    for group, part in enumerate(groups.ranges):
        row = None if bias is None else bias[group]
        if splits_rows:
            a, b, out = src[part], weights[group], dst[part]
        else:
            a, b, out = src[:, part], weights[part], dst[group]
        if not len(a):
            continue
        if packs and (layer := packing.linear(b.T, row, len(a))):
            calls.append(partial(_copy_result, layer, a, out))
        else:
            product = torch.mm if row is None else partial(torch.addmm, row)
            calls.append(partial(product, a, b, out=out))

    def run() -> dict[str, torch.Tensor]:
        for call in calls:
            call()
        return {"dst": dst}

    return binding.plan("matmul_loop", run)


def _copy_result(layer: packing.Layer, src: torch.Tensor, dst: torch.Tensor) -> None:
    dst.copy_(layer(src))
