"""Right kernels for narrow types and attributes, beside those of twins.py."""

import numpy as np

F32 = np.float32


def store(dst, values, rounded=np.rint, saturates=True):
    if dst.dtype.kind in "iu":
        values, limits = rounded(values), np.iinfo(dst.dtype)
        values = (values.clip(limits.min, limits.max) if saturates else values).astype(np.int64)
    dst[...] = values


def integer_sums(x, w):
    return x @ w.T


def ip(
    problem,
    tensors,
    sums=integer_sums,
    scales_bias=False,
    order=1,
    undo_scale=np.divide,
    between=lambda values: values,
    **storing,
):
    """Forward, on any types, with scales, zero points, and sum, relu, add and gt as post-ops."""
    x, w = (tensors[name].reshape(len(tensors[name]), -1) for name in ("src", "weights"))
    if x.dtype.kind in "iu":
        total = sums(x.astype(np.int64) - tensors.get("src_zero_points", 0), w.astype(np.int64))
    else:
        total = x.astype(F32) @ w.astype(F32).T
    scale = F32(tensors.get("src_scales", 1) * np.ravel(tensors.get("wei_scales", 1)))
    bias = F32(tensors.get("bias", 0))
    values = between(total.astype(F32) * scale + (bias * scale if scales_bias else bias))
    for step in problem.post_ops[::order]:
        if step.kind == "sum":
            values = values + F32(step.alpha) * (tensors["dst"].astype(F32) - F32(step.beta))
        elif step.kind == "gt":
            values = F32(values > tensors[step.operand])
        else:
            values = values + F32(tensors[step.operand]) if step.operand else np.maximum(values, 0)
    values = undo_scale(values, F32(tensors.get("dst_scales", 1)))
    rounding = {"rounded": np.floor} if problem.attributes.rounds_down else {}
    store(tensors["dst"], values + F32(tensors.get("dst_zero_points", 0)), **rounding | storing)
