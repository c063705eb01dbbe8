"""Fused ops as users declare them. Some references are in numpy, and the others in PyTorch."""

import numpy as np
import torch
from scipy.special import erf
from torch.nn import functional as F

from benchpy import Input, op


def softmax_of(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@op(g="B,D", u="B,D")
def swiglu(g, u):
    return g / (1 + np.exp(-g)) * u


@op(x="B,2*D", arrays="torch")
def geglu(x):
    g, u = x.chunk(2, dim=-1)
    return F.gelu(g) * u


@op(x="B,D", bias="D")
def bias_gelu(x, bias):
    h = x + bias
    return h * (1 + erf(h / np.sqrt(2))) / 2


@op(x="B,D", arrays="torch")
def mish(x):
    return x * torch.tanh(F.softplus(x))


@op(x="B,D", slope="D", limit=6.0)
def clipped_prelu(x, slope, limit):
    return np.clip(np.where(x > 0, x, x * slope), -limit, limit)


@op(x="T,H,D", base=10000.0, where=lambda D: D % 2 == 0)
def rope(x, base):
    tokens, _, width = x.shape
    angles = np.outer(np.arange(tokens), base ** (-np.arange(0, width, 2) / width))[:, None]
    even, odd, out = x[..., 0::2], x[..., 1::2], np.empty(x.shape)
    out[..., 0::2] = even * np.cos(angles) - odd * np.sin(angles)
    out[..., 1::2] = even * np.sin(angles) + odd * np.cos(angles)
    return out


@op(x="T,H,2*D", angles="T,D", arrays="torch")
def rope_complex(x, angles):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    turns = torch.polar(torch.ones_like(angles).float(), angles.float())
    return torch.view_as_real(pairs * turns[:, None]).flatten(-2).type_as(x)


@op(x="B,D", weight="D", eps=1e-6)
def rmsnorm(x, weight, eps):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps) * weight


@op(x="B,D", residual="B,D", weight="D", eps=1e-6, arrays="torch")
def add_rmsnorm(x, residual, weight, eps):
    h = x + residual
    return {"dst": h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps) * weight, "total": h}


@op(x="B,D", weight="D", bias="D", eps=1e-5, arrays="torch")
def layernorm(x, weight, bias, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


@op(x="N,G*C,W", weight="G*C", bias="G*C", eps=1e-5)
def groupnorm(x, weight, bias, eps, G):
    groups = x.reshape(len(x), G, -1)
    normal = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(
        groups.var(-1, keepdims=True) + eps
    )
    return normal.reshape(x.shape) * weight[:, None] + bias[:, None]


@op(a="B,D", b="B,D", eps=1e-8)
def cosine(a, b, eps):
    norms = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return (a * b).sum(-1) / np.maximum(norms, eps)


@op(x="B,D", scale=0.5)
def scaled_softmax(x, scale):
    return softmax_of(x * scale)


@op(x="B,D", arrays="torch")
def logsumexp(x):
    return torch.logsumexp(x, -1)


@op(logits="B,V", target=Input("B", dtype="s32", low=0, high="V"), arrays="torch")
def cross_entropy(logits, target):
    return F.cross_entropy(logits, target, reduction="none")


@op(q="H,T,D", k="H,T,D", v="H,T,D", causal=True)
def attention(q, k, v, causal):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    if causal:
        scores = np.where(np.tril(np.ones(scores.shape[-2:], bool)), scores, -np.inf)
    return softmax_of(scores) @ v


@op(q="B,Q,D", k="B,K,D", v="B,K,D", length=Input("B", dtype="s32", high="K"), arrays="torch")
def padded_attention(q, k, v, length):
    """Each sequence has keys up to and including the index `length`."""
    mask = torch.arange(k.size(1)) <= length[:, None, None]
    return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)


@op(x="B,D", gate="F,D", up="F,D", down="D,F", arrays="torch")
def gated_mlp(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


@op(x="M,K", w="K,N", bias="N", ops="2*M*N*K")
def linear_relu(x, w, bias):
    return np.maximum(x @ w + bias, 0)


@op(x="B,I", w="O,I,J", y="B,J")
def bilinear_form(x, w, y):
    return np.einsum("bi,oij,bj->bo", x, w, y)


@op(x="B,T")
def cumsum(x):
    return np.cumsum(x, axis=-1)


@op(x="B,D", y="B,D")
def mse(x, y):
    return np.mean((x - y) ** 2)


@op(table="V,D", indices=Input("B,L", dtype="s32", low=0, high="V"), arrays="torch")
def embedding_bag(table, indices):
    return F.embedding_bag(indices, table, mode="mean")


@op(x="N,D", segment=Input("N", dtype="s32", low=0, high="S"), start="S,D")
def scatter_add(x, segment, start):
    out = start.copy()
    np.add.at(out, segment, x)
    return out


@op(
    x="N,C,H,W",
    w="O,C,3,3",
    mean="O",
    variance=Input("O", low=0),
    scale="O",
    shift="O",
    eps=1e-3,
    arrays="torch",
)
def conv_bnorm_relu(x, w, mean, variance, scale, shift, eps):
    y = F.conv2d(x, w, padding=1)
    mean, variance, scale, shift = (each[:, None, None] for each in (mean, variance, scale, shift))
    return F.relu((y - mean) / torch.sqrt(variance + eps) * scale + shift)


@op(x="N,C,H,W", arrays="torch")
def max_minus_average(x):
    return F.max_pool2d(x, 3, 2, 1) - F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)


@op(x="B,D")
def quantize(x):
    step = np.abs(x).max(-1, keepdims=True) / 127
    return {"levels": np.round(x / step).astype(np.int32), "step": step[:, 0]}


@op(x="B,E", where=lambda E: E > 1, arrays="torch")
def top_two(x):
    return x.softmax(-1).topk(2).values


@op(p="N", g="N", m="N", v=Input("N", low=0), rate=0.1, eps=1e-3)
def adam(p, g, m, v, rate, eps):
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    return {"new_p": p - rate * m / (np.sqrt(v) + eps), "new_m": m, "new_v": v}
