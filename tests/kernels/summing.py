"""Kernels with long f32 sums, as a user's file. A problem's name picks how they sum.

The name is an order of summation or a fault, as listed in `WAYS`.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

np.seterr(all="ignore")
F32 = np.float32


def sequential(terms):
    return np.cumsum(terms, axis=-1, dtype=F32)[..., -1]


def pairwise(terms):
    return np.ascontiguousarray(terms).sum(axis=-1, dtype=F32)


def in_rows(terms, width):
    """Split the last axis into rows of this width, and pad the last row with zeros."""
    padding = [(0, 0)] * (terms.ndim - 1) + [(0, -terms.shape[-1] % width)]
    return np.pad(terms, padding).reshape(*terms.shape[:-1], -1, width)


def in_lanes(terms):
    return sequential(sequential(in_rows(terms, 8).swapaxes(-1, -2)))


def in_blocks(terms):
    return sequential(sequential(in_rows(terms, 1000)))


def without(place):
    """Sum all terms but the one at `place(length)`."""
    return lambda terms: pairwise(np.delete(terms, place(terms.shape[-1]), axis=-1))


def two_passes(lines, way):
    count = F32(lines.shape[-1])
    mean = way.total(lines) / (count + way.mean_excess)
    return mean, (way.squares or way.total)(np.square(lines - mean[:, None])) / (count + way.excess)


def one_pass(lines, way):
    mean, square = (pairwise(each) / F32(lines.shape[-1]) for each in (lines, lines * lines))
    return mean, np.maximum(square - mean * mean, 0)


def all_but_an_image(lines, way):
    return two_passes(lines[:, : -lines.shape[-1] // 128], way)


def welford(lines, way, lanes=1):
    """Welford's update in each lane, and then Chan's merging of the lanes."""
    counts, means, squares = np.zeros((3, len(lines), lanes), F32)
    for first in range(0, lines.shape[-1], lanes):
        values = lines[:, first : first + lanes]
        used = np.s_[:, : values.shape[-1]]
        counts[used] += 1
        step = values - means[used]
        means[used] += step / counts[used]
        squares[used] += step * (values - means[used])
    count, mean, square = counts[:, 0], means[:, 0], squares[:, 0]
    for lane in range(1, min(lanes, lines.shape[-1])):
        step, share = means[:, lane] - mean, counts[:, lane] / (count + counts[:, lane])
        square = square + squares[:, lane] + step * step * count * share
        count, mean = count + counts[:, lane], mean + step * share
    return mean, square / count


class Way(NamedTuple):
    total: Any = pairwise
    # What is added to a divisor: that of an average or a variance, and that of bnorm's mean.
    excess: int = 0
    mean_excess: int = 0
    statistics: Any = two_passes
    # How the variance is summed, if not like the mean.
    squares: Any = None


ORDERS = {
    "sequential": Way(sequential),
    "backwards": Way(lambda terms: sequential(terms[..., ::-1])),
    "pairwise": Way(),
    "lanes": Way(in_lanes),
    "blocks": Way(in_blocks),
}
MISSING = {
    "no_first": Way(without(lambda length: 0)),
    "no_last": Way(without(lambda length: -1)),
    "no_border": Way(without(lambda length: length // 64 * 32)),
    "no_other": Way(without(lambda length: length * 37 // 101)),
}
WAYS = {
    **ORDERS,
    **MISSING,
    "welford": Way(statistics=welford),
    "chan": Way(statistics=partial(welford, lanes=256)),
    "one_pass": Way(statistics=one_pass),
    "no_image": Way(statistics=all_but_an_image),
    "no_last_square": Way(squares=MISSING["no_last"].total),
    "no_first_square": Way(squares=MISSING["no_first"].total),
    "divisor_less": Way(excess=-1),
    "divisor_more": Way(excess=1),
    "mean_divisor": Way(mean_excess=-1),
}


def by_channel(tensor):
    return tensor.swapaxes(0, 1).reshape(tensor.shape[1], -1).astype(F32)


def store_by_channel(tensor, lines):
    target = tensor.swapaxes(0, 1)
    target[...] = lines.reshape(target.shape)


def bnorm(problem, tensors):
    """With the flags C and H."""
    way, src, scale = WAYS[problem.shape.name], by_channel(tensors["src"]), tensors["scale"]
    if problem.is_forward:
        mean, variance = way.statistics(src, way)
    else:
        mean, variance = tensors["mean"], tensors["variance"]
    inverse = 1 / np.sqrt(variance + F32(problem.eps))
    normalized, gain = (src - mean[:, None]) * inverse[:, None], scale[:, None]
    if problem.is_forward:
        store_by_channel(tensors["dst"], normalized * gain + tensors["shift"][:, None])
        outputs = {"mean": mean, "variance": variance}
    else:
        gradient, count = by_channel(tensors["diff_dst"]), F32(src.shape[1] + way.excess)
        slope, level = way.total(gradient * normalized), way.total(gradient)
        centred = gradient - (level[:, None] + normalized * slope[:, None]) / count
        store_by_channel(tensors["diff_src"], centred * gain * inverse[:, None])
        outputs = {"diff_scale": slope, "diff_shift": level}
    for name in outputs.keys() & tensors.keys():
        tensors[name][...] = outputs[name]


def softmax(problem, tensors):
    """Along the last axis."""

    def total(terms):
        return WAYS[problem.shape.name].total(terms)[..., None]

    if problem.is_forward:
        z = tensors["src"].astype(F32)
        z -= z.max(axis=-1, keepdims=True)
        sums = total(np.exp(z))
        tensors["dst"][...] = z - np.log(sums) if problem.is_log else np.exp(z) / sums
        return
    y, dy = (tensors[name].astype(F32) for name in ("dst", "diff_dst"))
    gradient = dy - np.exp(y) * total(dy) if problem.is_log else y * (dy - total(y * dy))
    tensors["diff_src"][...] = gradient


def pool(problem, tensors):
    """Averages: forward over one window, and backward in 1D with a stride of 1."""
    way = WAYS[problem.shape.name]
    divisor = F32(np.prod(problem.kernel) + way.excess)
    if problem.is_forward:
        src, dst = tensors["src"].astype(F32), tensors["dst"]
        means = (way.total(src.reshape(*src.shape[:2], -1)) / divisor).reshape(dst.shape)
        dst[...] = np.rint(means) if dst.dtype.kind in "iu" else means
        return
    (size,), shares = problem.kernel, tensors["diff_dst"].astype(F32) / divisor
    padded = np.pad(shares, [(0, 0), (0, 0), (size - 1, size - 1)])
    tensors["diff_src"][...] = way.total(np.lib.stride_tricks.sliding_window_view(padded, size, -1))


def lrn(problem, tensors):
    """Forward and across channels, with a window that covers them all."""
    way, shape, src = WAYS[problem.shape.name], problem.shape, tensors["src"].astype(F32)
    sums = way.total(np.moveaxis(src * src, 1, -1))[:, None]
    tensors["dst"][...] = (
        src * (shape.k + F32(shape.alpha / (shape.ls + way.excess)) * sums) ** -0.75
    )


def conv(problem, tensors):
    """The gradients of 1x1 weights. The order or fault is in diff_bias, if there is one."""
    total = WAYS[problem.shape.name].total
    src, diff_dst = by_channel(tensors["src"]), by_channel(tensors["diff_dst"])
    if "diff_bias" in tensors:
        tensors["diff_bias"][...], total = total(diff_dst), pairwise
    if problem.driver == "deconv":
        diff_dst = by_channel(tensors["diff_dst"][..., :: problem.strides[0]])
    tensors["diff_weights"][...] = total(diff_dst[:, None] * src).reshape(problem.weights_shape)


deconv = conv


def ip(problem, tensors):
    """Forward, without a bias."""
    products = tensors["src"].astype(F32)[:, None] * tensors["weights"].astype(F32)
    sums, dst = WAYS[problem.shape.name].total(products), tensors["dst"]
    dst[...] = np.rint(sums).clip(-128, 127) if dst.dtype == np.int8 else sums
