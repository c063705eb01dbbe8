"""Right kernels for the ops, as eager PyTorch code. They work in the type that they are given."""

import torch
from torch.nn import functional as F


def swiglu(g, u):
    return F.silu(g) * u


def geglu(x, gelu=F.gelu):
    half = x.size(-1) // 2
    return gelu(x[:, :half]) * x[:, half:]


def bias_gelu(x, bias, gelu=F.gelu):
    return gelu(x + bias)


def mish(x):
    return F.mish(x)


def clipped_prelu(x, slope, limit):
    return (F.relu(x) - slope * F.relu(-x)).clamp(-limit, limit)


def rotated(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    cos, sin = (each[:, None].to(x.dtype) for each in (cos, sin))
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def rope(x, base, first=0):
    frequencies = 1 / base ** (torch.arange(0, x.size(-1), 2).float() / x.size(-1))
    angles = torch.arange(first, first + len(x)).float()[:, None] * frequencies
    return rotated(x, angles.cos(), angles.sin())


def rope_complex(x, angles):
    return rotated(x, angles.cos(), angles.sin())


def rmsnorm(x, weight, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def add_rmsnorm(x, residual, weight, eps, norm=lambda h, w, eps: F.rms_norm(h, w.shape, w, eps)):
    return {"dst": norm(x + residual, weight, eps), "total": x + residual}


def layernorm(x, weight, bias, eps):
    if x.requires_grad and x.dtype != torch.float32:  # The fused gradient sums in 16 bits.
        return F.layer_norm(x, weight.shape, eps=eps) * weight + bias
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def groupnorm(x, weight, bias, eps, G):
    return torch.group_norm(x, G, weight, bias, eps)


def cosine(a, b, eps):
    return (a * b).sum(-1) / (a.norm(dim=-1) * b.norm(dim=-1)).clamp_min(eps)


def scaled_softmax(x, scale):
    return (x * scale).softmax(-1)


def logsumexp(x):
    return x.logsumexp(-1)


def cross_entropy(logits, target):
    return F.cross_entropy(logits, target.long(), reduction="none")


def attention(q, k, v, causal):
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal)[0]


def padded_attention(q, k, v, length, extra=0):
    mask = torch.arange(k.size(1)) <= length[:, None, None] + extra
    return F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None], mask[:, None])[:, 0]


def gated_mlp(x, gate, up, down, product=torch.matmul, activation=F.silu):
    return product(activation(product(x, gate.T)) * product(x, up.T), down.T)


def linear_relu(x, w, bias):
    return torch.addmm(bias, x, w).relu()


def bilinear_form(x, w, y):
    return ((y @ w.flatten(0, 1).T).unflatten(1, w.shape[:2]) * x[:, None]).sum(-1)


def cumsum(x):
    return x.cumsum(-1)


def mse(x, y):
    return F.mse_loss(x, y)


def embedding_bag(table, indices):
    return F.embedding(indices.long(), table.float()).mean(1).to(table.dtype)


def scatter_add(x, segment, start):
    return start.float().index_add(0, segment.long(), x.float()).to(x.dtype)


def conv_bnorm_relu(x, w, mean, variance, scale, shift, eps, conv=F.conv2d):
    """The gain stays f32, since its gradient overflows f16. Some CPUs' own conv in 16 bits sums
    a batch's gradients in that type, which no setting allows."""
    gain = (scale * torch.rsqrt(variance.float() + eps))[:, None, None]
    y = conv(x.float(), w.float(), padding=1).to(x.dtype)
    return (y * gain + (shift[:, None, None] - mean[:, None, None] * gain)).to(x.dtype).relu()


def max_minus_average(x, counts_padding=False):
    return F.max_pool2d(x, 3, 2, 1) - F.avg_pool2d(x, 3, 2, 1, count_include_pad=counts_padding)


def quantize(x, rounded=torch.round, top=127):
    step = x.abs().amax(-1, keepdim=True) / top
    return {"levels": rounded(x / step).int(), "step": step[:, 0]}


def top_two(x):
    return x.softmax(-1).sort(descending=True).values[:, :2]


def adam(p, g, m, v, rate, eps, root=lambda v, eps: v.sqrt() + eps):
    m, v = m.lerp(g, 0.1), (v * 0.99).addcmul(g, g, value=0.01)
    return {"new_p": p.addcdiv(m, root(v, eps), value=-rate), "new_m": m, "new_v": v}
