"""The kernels of with_torch.py with bugs in them. Each gets f32 tensors."""

from functools import partial
from typing import Any, NamedTuple

import torch
import with_torch as right
from torch.nn import functional as F

# A size at which each op is really used, or near it.
SHAPES = {
    **dict.fromkeys(("swiglu", "geglu", "bias_gelu", "mish", "clipped_prelu"), "b8d4096"),
    **dict.fromkeys(("rmsnorm", "add_rmsnorm", "layernorm", "cosine", "mse"), "b8d4096"),
    **dict.fromkeys(("scaled_softmax", "logsumexp", "quantize"), "b8d4096"),
    "rope": "t128h4d128",
    "rope_complex": "t128h4d64",
    "groupnorm": "n2g8c16w256",
    "cross_entropy": "b4v32000",
    "attention": "h2t256d64",
    "padded_attention": "b4q32k256d64",
    "gated_mlp": "b8d256f704",
    "linear_relu": "m16k1024n256",
    "bilinear_form": "b8i32o16j32",
    "cumsum": "b4t4096",
    "embedding_bag": "v1000d64b16l50",
    "scatter_add": "n512d32s16",
    "conv_bnorm_relu": "n2c32h14w14o32",
    "max_minus_average": "n2c8h28w28",
    "top_two": "b128e64",
    "adam": "n10000",
}


class Bug(NamedTuple):
    op: str
    kernel: Any
    # False if it errs by less than a rounding to bf16 does, or if bf16 inputs hide it.
    shows_in_bf16: bool = True


def but(op, shows_in_bf16=True, **changes):
    return Bug(op, partial(getattr(right, op), **changes), shows_in_bf16)


def given(op, shows_in_bf16=True, **changes):
    """The right kernel on changed arguments."""

    def kernel(**arguments):
        changed = {name: change(arguments[name]) for name, change in changes.items()}
        return getattr(right, op)(**arguments | changed)

    return Bug(op, kernel, shows_in_bf16)


def tf32(x):
    return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def half(x):
    return x.half().float()


def f16_chain(x):
    """A sum that is rounded to f16 after each block of 16 terms."""
    total = torch.zeros_like(x[..., :1])
    for block in x.split(16, -1):
        total = half(total + block.sum(-1, keepdim=True))
    return total


def f16_product(a, b):
    total = 0
    for first in range(0, a.size(-1), 16):
        total = half(total + a[..., first : first + 16] @ b[..., first : first + 16, :])
    return total


def zero_last(x, axis=-1):
    return x.index_fill(axis, torch.tensor([x.size(axis) - 1]), 0)


def all_but_last(x):
    return x[..., :-1].sum(-1, keepdim=True)


def whole(x):
    return x.sum(-1, keepdim=True)


def rms(x, weight, eps, total=whole, root=lambda v, eps: (v + eps).sqrt(), less=0):
    return x / root(total(x * x) / (x.size(-1) - less), eps) * weight


def layer(x, weight, bias, eps, total=whole, **changes):
    return rms(x - total(x) / x.size(-1), weight, eps, **changes) + bias


def grouped(x, weight, bias, eps, G, **changes):
    normal = layer(x.reshape(len(x), G, -1), 1, 0, eps, **changes)
    return normal.reshape(x.shape) * weight[:, None] + bias[:, None]


def softmax(x, total=whole, top=lambda x: x.amax(-1, keepdim=True), exp=torch.exp):
    e = exp(x - top(x))
    return e / total(e)


def lse(x, total=whole):
    top = x.amax(-1, keepdim=True)
    return (top + total((x - top).exp()).log())[:, 0]


def loss(logits, target, **changes):
    return lse(logits, **changes) - logits.gather(1, target.long()[:, None])[:, 0]


def attend(q, k, v, causal, diagonal=0, scale=None, product=torch.matmul, **changes):
    scores = q @ k.mT * (scale or q.size(-1) ** -0.5)
    allowed = torch.ones(scores.shape[-2:], dtype=torch.bool).tril(diagonal)
    allowed[0, 0] = True
    return product(softmax(scores.masked_fill(~allowed, -torch.inf), **changes), v)


def attend_without_rescaling(q, k, v, causal):
    """An online softmax in two blocks, each with a maximum of its own."""
    scores = q @ k.mT * q.size(-1) ** -0.5
    scores = scores.masked_fill(~torch.ones_like(scores, dtype=torch.bool).tril(), -torch.inf)
    first, _ = scores.chunk(2, -1)
    tops = (
        first.amax(-1, keepdim=True).expand_as(first),
        scores.amax(-1, keepdim=True).expand_as(first),
    )
    return softmax(scores, top=lambda _: torch.cat(tops, -1)) @ v


def blockwise_cumsum(x):
    return torch.cat([each.cumsum(-1) for each in x.split(2048, -1)], -1)


def outside(v, eps):
    return v.sqrt() + eps


TANH_GELU = partial(F.gelu, approximate="tanh")
BUGS = {
    "swiglu_swapped": Bug("swiglu", lambda g, u: right.swiglu(u, g)),
    "swiglu_hard": Bug("swiglu", lambda g, u: F.hardswish(g) * u),
    "swiglu_f16_sigmoid": Bug("swiglu", lambda g, u: g * half(g.sigmoid()) * u),
    "swiglu_overflows": Bug("swiglu", lambda g, u: g * g.exp() / (1 + g.exp()) * u),
    "swiglu_last_element": given("swiglu", u=zero_last),
    "geglu_tanh": but("geglu", gelu=TANH_GELU),
    "geglu_quick": but("geglu", gelu=lambda x: x * (1.702 * x).sigmoid()),
    "geglu_halves_swapped": given("geglu", x=lambda x: x.roll(x.size(-1) // 2, -1)),
    "bias_gelu_tanh": but("bias_gelu", gelu=TANH_GELU),
    "bias_gelu_short_constant": but("bias_gelu", gelu=lambda x: x * (1 + (x * 0.707).erf()) / 2),
    "bias_gelu_shifted_bias": given("bias_gelu", bias=lambda b: b.roll(1)),
    "mish_low_threshold": Bug("mish", lambda x: x * F.softplus(x, threshold=3).tanh()),
    "mish_f16_input": given("mish", x=half),
    "prelu_one_slope": given("clipped_prelu", slope=lambda s: s[:1]),
    "prelu_no_limit": given("clipped_prelu", limit=lambda _: 1e30),
    "rope_position_off_by_one": but("rope", first=1),
    "rope_other_base": given("rope", base=lambda base: base * 1.01),
    "rope_halves_for_pairs": given("rope", x=lambda x: torch.cat([x[..., ::2], x[..., 1::2]], -1)),
    "rope_backwards": given("rope_complex", angles=torch.neg),
    "rope_bf16_table": Bug(
        "rope_complex",
        lambda x, angles: right.rotated(x, angles.cos().bfloat16(), angles.sin().bfloat16()),
    ),
    "rmsnorm_eps_outside": Bug("rmsnorm", partial(rms, root=outside)),
    "rmsnorm_no_eps": given("rmsnorm", eps=lambda _: 0),
    "rmsnorm_other_eps": given("rmsnorm", eps=lambda _: 1e-5),
    "rmsnorm_last_element": Bug("rmsnorm", partial(rms, total=all_but_last)),
    "rmsnorm_divisor": Bug("rmsnorm", partial(rms, less=1)),
    "rmsnorm_f16_sum": Bug("rmsnorm", partial(rms, total=f16_chain)),
    "add_rmsnorm_eps_outside": but("add_rmsnorm", norm=partial(rms, root=outside)),
    "add_rmsnorm_last_element": but("add_rmsnorm", norm=partial(rms, total=all_but_last)),
    "add_rmsnorm_last_row": given("add_rmsnorm", residual=partial(zero_last, axis=0)),
    "layernorm_eps_outside": Bug("layernorm", partial(layer, root=outside)),
    "layernorm_unbiased": Bug("layernorm", partial(layer, less=1)),
    "layernorm_last_element": Bug("layernorm", partial(layer, total=all_but_last)),
    "layernorm_no_mean": Bug("layernorm", partial(layer, total=lambda x: 0)),
    "layernorm_f16_input": given("layernorm", False, x=half),
    "groupnorm_eps_outside": Bug("groupnorm", partial(grouped, root=outside)),
    "groupnorm_unbiased": Bug("groupnorm", partial(grouped, less=1)),
    "groupnorm_other_groups": given("groupnorm", G=lambda groups: groups * 2),
    "cosine_last_element": given("cosine", a=zero_last),
    "cosine_f16_sum": Bug(
        "cosine", lambda a, b, eps: f16_chain(a * b)[:, 0] / a.norm(dim=1) / b.norm(dim=1)
    ),
    "softmax_no_maximum": Bug(
        "scaled_softmax", lambda x, scale: softmax(x * scale, top=lambda _: 0)
    ),
    "softmax_last_element": Bug(
        "scaled_softmax", lambda x, scale: softmax(x * scale, all_but_last)
    ),
    "softmax_f16_sum": Bug("scaled_softmax", lambda x, scale: softmax(x * scale, f16_chain)),
    "softmax_f16_exp": Bug(
        "scaled_softmax", lambda x, scale: softmax(x * scale, exp=lambda z: half(z.exp()))
    ),
    "logsumexp_overflows": Bug("logsumexp", lambda x: x.exp().sum(-1).log()),
    "logsumexp_last_element": Bug("logsumexp", partial(lse, total=all_but_last)),
    "logsumexp_f16_sum": Bug("logsumexp", partial(lse, total=f16_chain), False),
    "cross_entropy_last_class": Bug("cross_entropy", partial(loss, total=all_but_last), False),
    "cross_entropy_f16_sum": Bug("cross_entropy", partial(loss, total=f16_chain)),
    "cross_entropy_target_off_by_one": given("cross_entropy", target=lambda t: (t - 1).clamp(0)),
    "cross_entropy_f16_logits": given("cross_entropy", False, logits=half),
    "attention_sees_the_next": Bug("attention", partial(attend, diagonal=1)),
    "attention_misses_itself": Bug("attention", partial(attend, diagonal=-1)),
    "attention_other_scale": Bug("attention", partial(attend, scale=1 / 63**0.5)),
    "attention_no_maximum": Bug("attention", partial(attend, top=lambda _: 0)),
    "attention_no_rescaling": Bug("attention", attend_without_rescaling),
    "attention_f16_accumulation": Bug("attention", partial(attend, product=f16_product)),
    "attention_tf32": given("attention", False, q=tf32, k=tf32),
    "padding_mask_one_more": but("padded_attention", extra=1),
    "padding_mask_one_less": given("padded_attention", length=lambda n: (n - 1).clamp(0)),
    "padded_attention_tf32": given("padded_attention", False, v=tf32),
    "mlp_tf32": but("gated_mlp", product=lambda a, b: tf32(a) @ tf32(b)),
    "mlp_f16_accumulation": but("gated_mlp", product=f16_product),
    "mlp_gelu": but("gated_mlp", activation=F.gelu),
    "mlp_last_hidden_unit": given("gated_mlp", down=zero_last),
    "linear_tf32": given("linear_relu", False, x=tf32, w=tf32),
    "linear_f16_accumulation": Bug(
        "linear_relu", lambda x, w, bias: (f16_product(x, w) + bias).relu()
    ),
    "linear_last_term": given("linear_relu", x=zero_last),
    "linear_bias_after_relu": Bug("linear_relu", lambda x, w, bias: (x @ w).relu() + bias),
    "bilinear_transposed": given("bilinear_form", w=lambda w: w.mT),
    "bilinear_tf32": given("bilinear_form", False, w=tf32),
    "cumsum_exclusive": Bug("cumsum", lambda x: x.cumsum(-1) - x),
    "cumsum_no_carry": Bug("cumsum", blockwise_cumsum),
    "cumsum_last_element": given("cumsum", x=zero_last),
    "cumsum_f16_input": given("cumsum", False, x=half),
    "mse_last_row": Bug("mse", lambda x, y: (x - y).square()[:-1].sum() / x.numel()),
    "mse_f16_sum": Bug("mse", lambda x, y: f16_chain((x - y).square().flatten())[0] / x.numel()),
    "bag_last_index": given("embedding_bag", indices=lambda i: i[:, :-1]),
    "bag_last_row_of_the_table": given("embedding_bag", indices=lambda i: i.clamp(max=998)),
    "bag_f16_table": given("embedding_bag", False, table=half),
    "scatter_overwrites": Bug(
        "scatter_add",
        lambda x, segment, start: start.index_put((segment.long(),), start[segment.long()] + x),
    ),
    "scatter_last_row": given("scatter_add", x=partial(zero_last, axis=0)),
    "conv_tf32": given("conv_bnorm_relu", False, x=tf32, w=tf32),
    "conv_flipped": given("conv_bnorm_relu", w=lambda w: w.flip(2, 3)),
    "conv_no_eps": given("conv_bnorm_relu", eps=lambda _: 0),
    "conv_replicated_padding": but(
        "conv_bnorm_relu", conv=lambda x, w, padding: F.conv2d(F.pad(x, [1] * 4, "replicate"), w)
    ),
    "pool_counts_padding": but("max_minus_average", counts_padding=True),
    "pool_last_column": given("max_minus_average", x=zero_last),
    "quantize_truncates": but("quantize", rounded=torch.trunc),
    "quantize_to_128": but("quantize", top=128),
    "top_two_renormalized": Bug("top_two", lambda x: x.topk(2).values.softmax(-1)),
    "top_two_last_expert": Bug("top_two", lambda x: x.softmax(-1)[:, :-1].topk(2).values),
    "adam_eps_inside": but("adam", root=lambda v, eps: (v + eps).sqrt()),
    "adam_f16_state": given("adam", False, v=half),
}
