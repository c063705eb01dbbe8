"""Right matmul and attention kernels in f32 numpy. The keywords are where planted.py puts a bug."""

import numpy as np
from typed_twins import store

F32 = np.float32


def same(values):
    return values


def in_blocks(values, shape):
    for axis, size in enumerate(shape):
        values = np.repeat(values, size // values.shape[axis], axis)
    return values


def matmul(
    problem,
    tensors,
    operand=same,
    spread=in_blocks,
    product=np.matmul,
    bias=same,
    stored=lambda name, values: values,
):
    factors, dst = [], tensors["dst"]
    tensors = {name: stored(name, values) for name, values in tensors.items()}
    for name, argument in (("src", "src"), ("weights", "wei")):
        values = tensors[name].astype(F32)
        if (zero_points := tensors.get(f"{argument}_zero_points")) is not None:
            values -= spread(zero_points.astype(F32), values.shape)
        if (scales := tensors.get(f"{argument}_scales")) is not None:
            values *= spread(scales.astype(F32), values.shape)
        factors.append(operand(values))
    sums = product(*factors) + (bias(tensors["bias"]) if "bias" in tensors else 0)
    if "post_op_0_condition" in tensors:
        sums = np.where(tensors["post_op_0_condition"], sums, tensors["post_op_0"])
    store(dst, sums)


def sdpa(problem, tensors, share=np.repeat, offset=0, mask=same, **changes):
    query, key, value = (tensors[name].astype(F32) for name in ("query", "key", "value"))
    key, value = (share(each, problem.shape.group, 1) for each in (key, value))
    scale = F32(query.shape[-1] ** -0.5)
    scores = query @ key * scale
    if "mask" in tensors:
        scores += mask(tensors["mask"].astype(F32))
    if problem.causal_offset is not None:
        is_seen = np.tri(*scores.shape[-2:], problem.causal_offset + offset, bool)
        scores = np.where(is_seen, scores, F32(-np.inf))
    if problem.dir == "BWD_D":
        backward(tensors, scores, query * scale, key * scale, value, **changes)
    else:
        tensors["dst"][...] = online_softmax(scores, value, tensors["value"].dtype, **changes)


def online_softmax(
    scores,
    value,
    dtype,
    start=-3e38,
    rescales=True,
    larger=np.maximum,
    hidden=0,
    weigh=same,
    keep=same,
):
    """As flash attention does, it rounds the weights to the values' type."""
    top = np.full((*scores.shape[:-1], 1), start, F32)
    total, result = np.zeros_like(top), np.zeros((*top.shape[:-1], value.shape[-1]), F32)
    for first in range(0, scores.shape[-1], 32):
        block = scores[..., first : first + 32]
        top, old = larger(top, block.max(-1, keepdims=True)), top
        weights, fade = weigh(np.exp(block - top)), np.exp(old - top)
        total = keep(total * fade + weights.sum(-1, keepdims=True))
        terms = weights.astype(dtype).astype(F32) @ value[..., first : first + 32, :]
        result = result * (fade if rescales else 1) + terms
    return np.where(total == 0, F32(hidden), result / total)


def backward(tensors, scores, query, key, value, mean=same, gather=np.sum):
    """As flash attention does, it reads dst, and rounds both blocks to the inputs' type."""
    dtype, diff_dst = tensors["value"].dtype, tensors["diff_dst"].astype(F32)
    weights = np.exp(scores - scores.max(-1, keepdims=True).clip(-3e38))
    weights /= weights.sum(-1, keepdims=True).clip(1)
    means = mean((diff_dst * tensors["dst"].astype(F32)).sum(-1, keepdims=True))
    diff_scores = (weights * (diff_dst @ value.mT - means)).astype(dtype).astype(F32)
    weights = weights.astype(dtype).astype(F32)
    tensors["diff_query"][...] = diff_scores @ key.mT
    for name, each in (("diff_key", query.mT @ diff_scores), ("diff_value", weights.mT @ diff_dst)):
        batch, heads, *matrix = tensors[name].shape
        tensors[name][...] = gather(each.reshape(batch, heads, -1, *matrix), 2)
