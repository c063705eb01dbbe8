"""Ops whose usual bugs show only on particular data. field_bugs.py has their kernels."""

import numpy as np

from benchpy import Input, op


@op(x="B,D")
def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(np.mean(centred * centred, -1, keepdims=True) + 1e-5)


@op(x="B,V")
def logsumexp(x):
    top = x.max(-1)
    return top + np.log(np.exp(x - top[:, None]).sum(-1))


@op(x="B,D")
def quantize(x):
    blocks = x.reshape(-1, 128)
    return np.rint(blocks / np.maximum(np.abs(blocks).max(1, keepdims=True) / 127, 1e-20))


@op(x="B,D")
def activation(x):
    return np.maximum(x, 0)


@op(x="B,D")
def count_maxima(x):
    return (x == x.max(-1, keepdims=True)).sum(-1)


@op(
    scores="B,S",
    cache="B,S,D",
    used=Input("B", dtype="s32", low=1, high="S"),
    mask_by_product=False,
)
def decode(scores, cache, used, mask_by_product, S):
    is_used = np.arange(S) < used[:, None]
    scores = np.where(is_used, np.tanh(scores), -np.inf)
    return np.einsum("bs,bsd->bd", np.exp(scores), np.where(is_used[..., None], cache, 0))


@op(table="V,D", ids=Input("B", dtype="s32", low=0, high="V"))
def lookup(table, ids):
    return table[ids]


@op(x="T,D")
def padded(x, T):
    return np.where(np.arange(T)[:, None] < T - 1, x, 0)


@op(x="B,D")
def unit_rows(x):
    return x / np.abs(x).max(-1, keepdims=True)
