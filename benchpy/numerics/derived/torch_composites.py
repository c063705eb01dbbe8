"""The operators that we take apart ourselves. These run while operators are traced."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch

from benchpy.numerics.derived.torch_operators import listed

aten = torch.ops.aten

# An entry may return NotImplemented, to leave the operator to PyTorch's decompositions.
COMPOSITES: dict[str, Callable[..., Any]] = {}


@listed(COMPOSITES, "div")
def _rounded_quotient(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return torch.floor_divide(a, b)
    quotient = torch.trunc(a / b)
    if quotient.dtype == torch.result_type(a, b):
        return quotient
    return torch.floor_divide(a - torch.fmod(a, b), b)


@listed(COMPOSITES, "clamp")
def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    def limit(value: Any) -> Any:
        if torch.is_tensor(value):
            return value
        is_whole = not x.is_floating_point() and isinstance(value, int)
        return torch.scalar_tensor(value, dtype=torch.int64 if is_whole else torch.float32)

    dtype = x.dtype
    for value, function in ((min, torch.maximum), (max, torch.minimum)):
        if value is not None:
            dtype = torch.result_type(x, value)
            x = function(x, limit(value)).to(dtype)
    return x


@listed(COMPOSITES, "mean")
def _mean(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    """The sum is kept in f32 or wider, so it does not overflow f16."""
    total = _at_least_f32(x).sum(dim, keepdim)
    return (total / (x.numel() // max(1, total.numel()))).to(x.dtype)


@listed(COMPOSITES, "var_mean")
def _var_mean(x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    if x.is_complex():
        return NotImplemented
    mean = _mean(wide := _at_least_f32(x), dim, True)
    total = (wide - mean).square().sum(dim, keepdim)
    count = x.numel() // max(1, total.numel()) - (1 if correction is None else correction)
    return (total / max(count, 0)).to(x.dtype), mean.reshape(total.shape).to(x.dtype)


@listed(COMPOSITES, "var")
def _var(x: Any, *arguments: Any, **options: Any) -> Any:
    return NotImplemented if x.is_complex() else _var_mean(x, *arguments, **options)[0]


def _at_least_f32(x: Any) -> Any:
    return x.float() if x.is_floating_point() and x.itemsize < 4 else x


COMPOSITES |= {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "index_add": lambda x, dim, index, source, alpha=1: x.index_add(dim, index, source * alpha),
    "mm": lambda a, b, out_dtype: (a.float() @ b.float()).to(out_dtype),
    "bmm": lambda a, b, out_dtype: (a.float() @ b.float()).to(out_dtype),
    "relu": lambda x: _clamp(x, 0),
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "polar": lambda size, angle: torch.complex(size * angle.cos(), size * angle.sin()),
}


@listed(COMPOSITES, "_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """The modes are 0 for a sum, 1 for a mean and 2 for a maximum, which has no rule."""
    if mode == 2:
        return NotImplemented
    count, end = len(offsets) - include_last_offset, offsets[-1] if include_last_offset else None
    bags = torch.bucketize(torch.arange(len(indices)), offsets[1:count], right=True)
    is_kept = indices != padding_idx
    if end is not None:
        is_kept &= torch.arange(len(indices)) < end
    rows = table.index_select(0, indices)
    rows = (rows if weights is None else rows * weights[:, None])[is_kept]
    sizes = torch.bincount(bags[is_kept], minlength=count)
    found = table.new_zeros(count, table.size(1)).index_add(0, bags[is_kept], rows)
    found = found / sizes.clamp(1)[:, None] if mode == 1 else found
    return found, *(each.to(indices.dtype) for each in (bags, sizes, sizes))


@listed(COMPOSITES, "_embedding_bag_backward")
def _embedding_bag_gradient(
    gradient: Any,
    indices: Any,
    _: Any,
    bags: Any,
    sizes: Any,
    __: Any,
    count: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Any,
    padding_idx: int = -1,
) -> Any:
    if mode == 2 or scale_grad_by_freq or sparse:
        return NotImplemented
    rows = (gradient / sizes.clamp(1)[:, None] if mode == 1 else gradient)[bags]
    rows = (rows if weights is None else rows * weights[:, None])[indices != padding_idx]
    return gradient.new_zeros(count, gradient.size(1)).index_add(
        0, indices[indices != padding_idx], rows
    )


@listed(COMPOSITES, "convolution")
def _convolution_and_bias(x: Any, weight: Any, bias: Any, *geometry: Any) -> Any:
    return aten.convolution(x, weight, None, *geometry) + bias.reshape(-1, *[1] * (x.dim() - 2))


@listed(COMPOSITES, "convolution_backward")
def _convolution_gradients(gradient: Any, *arguments: Any) -> Any:
    *given, wanted = arguments
    found = [
        aten.convolution_backward(gradient, *given, [n == 0, n == 1, False])[n]
        if wanted[n]
        else None
        for n in (0, 1)
    ]
    return *found, gradient.sum((0, *range(2, gradient.dim()))) if wanted[2] else None


@listed(COMPOSITES, "_scaled_mm")
def _scaled_product(
    a: Any,
    b: Any,
    scale_a: Any,
    scale_b: Any,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Any:
    """A scale is one number, or one for each block of rows and columns."""

    def scaled(x: Any, scale: Any) -> Any:
        scale = scale.float()
        for axis in (0, 1) if scale.numel() > 1 else ():
            if scale.size(axis) > 1:
                block = -(-x.size(axis) // scale.size(axis))
                scale = scale.repeat_interleave(block, axis).narrow(axis, 0, x.size(axis))
        return x.float() * scale

    if any(each.numel() > 1 and each.dim() != 2 for each in (scale_a, scale_b)):
        return NotImplemented
    found = scaled(a, scale_a) @ scaled(b, scale_b)
    found, dtype = found if bias is None else found + bias, out_dtype or a.dtype
    if scale_result is not None and dtype.itemsize == 1:
        found = found / scale_result
    return found.to(dtype)


@listed(COMPOSITES, "_grouped_mm")
def _grouped_product(
    a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """The form of a mixture of experts: groups of rows, each with weights of its own."""
    if offs is None or bias is not None or (a.dim(), b.dim()) != (2, 3):
        return NotImplemented
    found = a.new_empty(len(a), b.size(2))
    for weights, (first, stop) in zip(b, pairwise([0, *offs.tolist()]), strict=True):
        found[first:stop] = a[first:stop] @ weights
    return found.to(out_dtype or a.dtype)
