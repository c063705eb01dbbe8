"""Right f32 kernels for the ops, as one would write them for a GPU: sums in one long chain,
exp2, reciprocals, folded constants, Welford's variance and an online softmax."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erfc

f32 = np.float32
LOG2_E = f32(np.log2(np.e))


def chain(x, axis=-1):
    return np.cumsum(x, axis, f32).take([-1], axis)


def product(a, b):
    total = np.zeros((*a.shape[:-1], b.shape[-1]), f32)
    for k in range(a.shape[-1]):
        total += a[..., :, k, None] * b[..., None, k, :]
    return total


def logistic(x):
    return (1 + np.tanh(x * f32(0.5))) * f32(0.5)


def gelu(x):
    return x - f32(0.5) * x * erfc(x * f32(0.5**0.5))


def welford(x):
    mean, squares = np.zeros((2, *x.shape[:-1], 1), f32)
    for count in range(1, x.shape[-1] + 1):
        step = x[..., count - 1 : count] - mean
        mean += step * f32(1 / count)
        squares += step * (x[..., count - 1 : count] - mean)
    return mean, squares * f32(1 / x.shape[-1])


def powers(x, scale=1.0):
    """exp(scale * (x - max)), with the scale folded into exp2's."""
    factor, top = f32(scale) * LOG2_E, x.max(-1, keepdims=True)
    return np.exp2(x * factor - top * factor), top


def online_attention(q, k, v, is_allowed):
    top = np.full((*q.shape[:-1], 1), -np.inf, f32)
    weight, total = np.zeros_like(top), np.zeros_like(q)
    q = q * (f32(q.shape[-1] ** -0.5) * LOG2_E)
    for first in range(0, k.shape[1], 16):
        keys = slice(first, first + 16)
        scores = np.where(is_allowed[..., keys], q @ k[:, keys].swapaxes(1, 2), f32(-np.inf))
        top, old = np.maximum(top, scores.max(-1, keepdims=True)), top
        p, fade = np.exp2(scores - top), np.exp2(old - top)
        weight, total = weight * fade + chain(p), total * fade + p @ v[:, keys]
    return total * (1 / weight)


def swiglu(g, u):
    return (g * u) * logistic(g)


def geglu(x):
    g, u = np.split(x, 2, -1)
    return u * gelu(g)


def bias_gelu(x, bias):
    return gelu(bias + x)


def mish(x):
    e = np.exp2(np.minimum(x, 20) * LOG2_E)
    n = e * (e + 2)
    return x * (n / (n + 2))


def clipped_prelu(x, slope, limit):
    return np.minimum(np.maximum(np.maximum(x, 0) + slope * np.minimum(x, 0), -limit), limit)


def rope(x, base):
    exponents = np.arange(0, x.shape[-1], 2, dtype=f32) * f32(-np.log2(base) / x.shape[-1])
    return rope_complex(x, np.arange(len(x), dtype=f32)[:, None] * np.exp2(exponents))


def rope_complex(x, angles):
    cos, sin = (each(angles).repeat(2, -1)[:, None] for each in (np.cos, np.sin))
    return x * cos + np.stack([-x[..., 1::2], x[..., 0::2]], -1).reshape(x.shape) * sin


def rmsnorm(x, weight, eps):
    return (x * weight) * (chain(x * x) * f32(1 / x.shape[-1]) + f32(eps)) ** f32(-0.5)


def add_rmsnorm(x, residual, weight, eps):
    return {"dst": rmsnorm(residual + x, weight, eps), "total": residual + x}


def layernorm(x, weight, bias, eps):
    mean, variance = welford(x)
    gain = weight / np.sqrt(variance + f32(eps))
    return x * gain + (bias - mean * gain)


def groupnorm(x, weight, bias, eps, G):
    groups = x.reshape(len(x), G, -1)
    mean = chain(groups) / groups.shape[-1]
    inverse = 1 / np.sqrt(chain(np.square(groups - mean)) / groups.shape[-1] + f32(eps))
    return (groups * inverse - mean * inverse).reshape(x.shape) * weight[:, None] + bias[:, None]


def cosine(a, b, eps):
    norms = np.sqrt(chain(a * a)) * np.sqrt(chain(b * b))
    return (chain(a * b) * (1 / np.maximum(norms, f32(eps))))[:, 0]


def scaled_softmax(x, scale):
    e, _ = powers(x, scale)
    return e * (1 / chain(e))


def logsumexp(x):
    e, top = powers(x)
    return (top + np.log2(chain(e)) / LOG2_E)[:, 0]


def cross_entropy(logits, target):
    return logsumexp(logits) - logits[np.arange(len(target)), target]


def attention(q, k, v, causal):
    places = np.arange(q.shape[1])
    return online_attention(q, k, v, (places[:, None] >= places) | (not causal))


def padded_attention(q, k, v, length):
    return online_attention(q, k, v, np.arange(k.shape[1]) <= length[:, None, None])


def gated_mlp(x, gate, up, down):
    return product(swiglu(product(x, gate.T), product(x, up.T)), down.T)


def linear_relu(x, w, bias):
    ones = np.ones((len(x), 1), f32)
    y = product(np.hstack([ones, x]), np.vstack([bias, w]))
    return y * (y > 0)


def bilinear_form(x, w, y):
    return product((x[:, :, None] * y[:, None]).reshape(len(x), -1), w.reshape(len(w), -1).T)


def cumsum(x):
    total, step = x.copy(), 1
    while step < x.shape[-1]:
        total[:, step:] = total[:, step:] + total[:, :-step]
        step *= 2
    return total


def mse(x, y):
    return chain(np.square(x - y).ravel() * f32(1 / x.size))[0]


def embedding_bag(table, indices):
    return chain(table[indices] * f32(1 / indices.shape[1]), 1)[:, 0]


def scatter_add(x, segment, start):
    total = np.zeros_like(start)
    np.add.at(total, segment[::-1], x[::-1])
    return total + start


def conv_bnorm_relu(x, w, mean, variance, scale, shift, eps):
    """The normalization is folded into the weights."""
    gain = scale / np.sqrt(variance + f32(eps))
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    rows = windows.transpose(0, 2, 3, 1, 4, 5).reshape(len(x), -1, w[0].size)
    y = rows @ (w.reshape(len(w), -1) * gain[:, None]).T + (shift - mean * gain)
    return np.maximum(y, 0).swapaxes(1, 2).reshape(len(x), len(w), *x.shape[2:])


def max_minus_average(x):
    def windows(values, padding):
        padded = np.pad(values, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=padding)
        return sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]

    counts = windows(np.ones_like(x), 0).sum((-1, -2))
    return windows(x, -np.inf).max((-1, -2)) - windows(x, 0).sum(-1).sum(-1) * (1 / counts)


def quantize(x):
    top = np.maximum(x.max(-1), -x.min(-1))
    levels = np.floor(x * (127 / top[:, None]) + f32(0.5))
    return {"levels": levels.astype(np.int32), "step": top * f32(1 / 127)}


def top_two(x):
    e, _ = powers(x)
    return np.sort(e)[:, :-3:-1] / chain(e)


def adam(p, g, m, v, rate, eps):
    m, v = m + f32(0.1) * (g - m), v + f32(0.01) * (g * g - v)
    return {"new_p": p - m * (f32(rate) / (np.sqrt(v) + f32(eps))), "new_m": m, "new_v": v}
