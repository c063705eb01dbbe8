"""Kernels for field_ops.py. On a problem named `wrong`, each has a bug."""

import numpy as np

from benchpy import kernel

np.seterr(all="ignore")


def is_wrong(problem):
    return problem.shape.name == "wrong"


@kernel(dt="f32,bf16")
def layer_norm(problem, x):
    wide = x.astype(np.float32)
    mean = wide.mean(-1, keepdims=True)
    variance = wide.var(-1, keepdims=True)
    if is_wrong(problem):
        variance = np.square(wide).cumsum(-1)[:, -1:] / x.shape[1] - mean * mean
    return ((wide - mean) / np.sqrt(variance + 1e-5)).astype(x.dtype)


@kernel
def logsumexp(problem, x):
    top = x.max(-1, initial=0 if is_wrong(problem) else -np.inf)
    return top + np.log(np.exp(x - top[:, None]).sum(-1))


@kernel
def quantize(problem, x):
    blocks = x.reshape(-1, 128)
    step = np.abs(blocks).max(1, keepdims=True) / 127
    return np.rint(blocks / (step if is_wrong(problem) else step.clip(1e-20)))


@kernel
def activation(problem, x):
    return x.clip(0, 1500 if is_wrong(problem) else None)


@kernel
def count_maxima(problem, x):
    counts = (x == x.max(-1, keepdims=True)).sum(-1, np.int32)
    return counts.clip(max=2) if is_wrong(problem) else counts


@kernel
def decode(problem, scores, cache, used, mask_by_product):
    is_used = np.arange(scores.shape[1]) < used[:, None]
    leaks = is_wrong(problem) and not mask_by_product
    weights = np.exp(np.where(is_used, np.tanh(scores), np.float32(-19 if leaks else -np.inf)))
    values = cache if is_wrong(problem) else np.where(is_used[..., None], cache, 0)
    return (weights[:, None] @ values)[:, 0]


@kernel
def lookup(problem, table, ids):
    return np.eye(len(table), dtype=table.dtype)[ids] @ table if is_wrong(problem) else table[ids]


@kernel
def padded(problem, x):
    found = np.empty_like(x) if is_wrong(problem) else np.zeros_like(x)
    found[:-1] = x[:-1]
    return found


@kernel
def unit_rows(x):
    """Unlike the reference, it gives zeros for a row of zeros."""
    return x / np.abs(x).max(-1, keepdims=True).clip(1e-30)


@kernel(alg="SOFTMAX")
def softmax(problem, src):
    top, total = np.full((len(src), 1), -np.inf, np.float32), np.float32(0)
    for block in np.split(src, 8, 1):
        top, old = np.maximum(top, block.max(1, keepdims=True)), top
        shift = top if is_wrong(problem) else np.where(top == -np.inf, 0, top)
        total = total * np.exp(old - shift) + np.exp(block - shift).sum(1, keepdims=True)
    return np.exp(src - top) / total
