"""`scaled_dot_product_attention`, written out with the roundings that flash kernels make.

In a narrow type, they round each operand of a product: the probabilities, and in the backward pass
the scores' gradient. That pass also reads the output as it was stored. It computes the
probabilities again, from new scores and the logarithm of each row's sum, so large scores cost it
precision.
"""

from typing import Any

import torch

from benchpy.numerics.derived.estimate import Untraceable


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        raise Untraceable("attention with dropout gives random results; check it without")
    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    masks = [] if attn_mask is None else [attn_mask]
    if is_causal:
        masks.append(torch.ones(query.size(-2), key.size(-2), dtype=torch.bool).tril())
    bias = None
    for mask in masks:
        term = torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask
        bias = term if bias is None else bias + term
    scale = max(1, query.size(-1)) ** -0.5 if scale is None else scale
    return _Attention.apply(query, key, value, bias, scale)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, q: Any, k: Any, v: Any, bias: Any, scale: float) -> Any:
        scores = _scores(q, k, bias, scale)
        # A row that is masked in full gives zeros.
        p = torch.where((scores == -torch.inf).all(-1, keepdim=True), 0, scores.softmax(-1))
        output = _rounded(p) @ v
        context.save_for_backward(q, k, v, bias, scores, output)
        context.scale, context.bias_shape = scale, None if bias is None else bias.shape
        return output

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        q, k, v, bias, scores, output = context.saved_tensors
        if q.itemsize < 4:  # Their own roundings far exceed those of f32 scores.
            p = scores.softmax(-1)
        else:
            p = (_scores(q, k, bias, context.scale) - scores.logsumexp(-1, keepdim=True)).exp()
        p = torch.where((scores == -torch.inf).all(-1, keepdim=True), 0, p)
        mean = (gradient * _rounded(output)).sum(-1, keepdim=True)
        of_scores = _rounded(p * (gradient @ v.mT - mean))
        found = [of_scores @ k * context.scale, of_scores.mT @ q * context.scale]
        found.append(_rounded(p).mT @ gradient)
        of_bias = of_scores.sum_to_size(context.bias_shape) if context.needs_input_grad[3] else None
        return (
            *(y.sum_to_size(x.shape) for y, x in zip(found, (q, k, v), strict=True)),
            of_bias,
            None,
        )


def _scores(q: Any, k: Any, bias: Any, scale: float) -> Any:
    scores = q @ k.mT * scale
    return scores if bias is None else (scores + bias).to(scores.dtype)


def _rounded(x: Any) -> Any:
    return x.float().to(x.dtype) if x.itemsize < 4 else x
