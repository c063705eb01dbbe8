"""Right kernels in plain f32 numpy, as a user's file. They share no code with the references.

The keyword arguments are the places where planted.py puts a bug.
"""

import builtins
from functools import reduce
from itertools import product

import numpy as np
from layer_twins import binary, gnorm, lnorm, prelu, reduction, resampling  # noqa: F401
from product_twins import matmul, sdpa  # noqa: F401
from typed_twins import ip, store  # noqa: F401

np.seterr(all="ignore")
F32 = np.float32


def windows(problem, src, padding):
    """Each tap, with the input under it at every output."""
    ends = zip(problem.padding, np.maximum(problem.right_padding, 0), strict=True)
    padded = np.pad(src, [(0, 0), (0, 0), *ends], constant_values=padding)
    for tap in product(*map(range, problem.kernel)):
        places = (
            slice(j * (a.dilation + 1), j * (a.dilation + 1) + a.output * a.stride, a.stride)
            for j, a in zip(tap, problem.shape.axes, strict=True)
        )
        yield tap, padded[:, :, *places]


def conv(problem, tensors, accumulator=F32):
    """2D, without groups: forward, and backward for weights."""
    taps = windows(problem, tensors["src"], 0)
    if problem.dir == "BWD_W":
        for tap, under in taps:
            rows = [
                each.swapaxes(0, 1).reshape(each.shape[1], -1)
                for each in (tensors["diff_dst"], under)
            ]
            tensors["diff_weights"][..., *tap] = rows[0] @ rows[1].T
        return
    total = np.zeros(tensors["dst"].shape, accumulator)
    for tap, under in taps:
        total += np.einsum("nchw,oc->nohw", under, tensors["weights"][..., *tap])
    tensors["dst"][...] = total + tensors["bias"][:, None, None]


def pool(problem, tensors, larger=np.maximum, lowest=-np.inf, alg=None, beats=np.greater):
    src, alg = tensors["src"], alg or problem.alg
    if problem.dir == "BWD_D":  # max, in 1D and without padding
        best, winner = np.full_like(tensors["diff_dst"], -np.inf), 0
        for (tap,), under in windows(problem, src, 0):
            winner, best = np.where(beats(under, best), tap, winner), np.maximum(best, under)
        n, c, o = np.indices(best.shape)
        tensors["diff_src"][...] = 0
        np.add.at(tensors["diff_src"], (n, c, o * problem.strides[0] + winner), tensors["diff_dst"])
    elif alg == "max":
        taps = (under for _, under in windows(problem, src, lowest))
        tensors["dst"][...] = reduce(larger, taps)
    else:
        counted = windows(problem, np.ones_like(src), alg == "avg_p")
        sums, counts = (
            builtins.sum(x for _, x in each) for each in (windows(problem, src, 0), counted)
        )
        tensors["dst"][...] = sums / counts


def lrn(problem, tensors, shift=0, clips_divisor=False):
    """Across channels."""
    src, shape = tensors["src"], problem.shape

    def window_sums(terms):
        reach = (shape.ls - 1) // 2
        spans = (slice(max(0, c - reach + shift), c + reach + 1 + shift) for c in range(shape.ic))
        return np.stack([terms[:, span].sum(axis=1) for span in spans], axis=1)

    weight = F32(shape.alpha) / (window_sums(np.ones_like(src)) if clips_divisor else shape.ls)
    base = shape.k + weight * window_sums(src * src)
    if problem.dir != "BWD_D":
        tensors["dst"][...] = src * base**-shape.beta
        return
    own = tensors["diff_dst"] * base**-shape.beta
    tensors["diff_src"][...] = own - 2 * shape.beta * weight * src * window_sums(own * src / base)


def mean_of(values):
    return values.mean(axis=(0, 2, 3), keepdims=True)


def two_pass_variance(src):
    return mean_of(np.square(src - mean_of(src)))


def bnorm(problem, tensors, variance_of=two_pass_variance, relu=np.maximum, eps=None):
    """2D: forward with the flags C and H, and backward for data with C."""
    src, eps = tensors["src"], problem.eps if eps is None else eps
    if problem.dir == "BWD_D":
        mean, variance, scale = (tensors[n][:, None, None] for n in ("mean", "variance", "scale"))
        inverse, dy = 1 / np.sqrt(variance + eps), tensors["diff_dst"]
        x = (src - mean) * inverse
        tensors["diff_src"][...] = (dy - mean_of(dy) - x * mean_of(dy * x)) * scale * inverse
        return
    mean, variance = mean_of(src), variance_of(src)
    scale, shift = (tensors[name][:, None, None] for name in ("scale", "shift"))
    dst = (src - mean) / np.sqrt(variance + eps) * scale + shift
    tensors["dst"][...] = relu(dst, 0) if "R" in problem.flags else dst
    tensors["mean"][...], tensors["variance"][...] = mean.ravel(), variance.ravel()


def eltwise(problem, tensors, tanh=np.tanh, larger=np.maximum):
    functions = {
        "relu": lambda x: larger(x, 0),
        "tanh": tanh,
        "gelu_tanh": lambda x: 0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x**3))),
        "logistic": lambda x: 1 / (1 + np.exp(-x)),
    }
    tensors["dst"][...] = functions[problem.alg](tensors["src"])


def rnn(
    problem, tensors, order=(0, 1, 2, 3), tanh=np.tanh, logistic=lambda z: 1 / (1 + np.exp(-z))
):
    """One LSTM layer, forward."""
    h, c, w, u, bias = (
        tensors[name][0, 0]
        for name in ("src_iter", "src_iter_c", "weights_layer", "weights_iter", "bias")
    )
    for t, x in enumerate(tensors["src_layer"]):
        i, f, g, o = (x @ w[:, gate] + h @ u[:, gate] + bias[gate] for gate in order)
        c = logistic(f) * c + logistic(i) * tanh(g)
        tensors["dst_layer"][t] = h = logistic(o) * tanh(c)
    tensors["dst_iter"][0, 0], tensors["dst_iter_c"][0, 0] = h, c


def reorder(problem, tensors, **storing):
    store(tensors["dst"], tensors["src"].astype(F32), **storing)


def deconv(problem, tensors, shift=0, clears=True):
    """1D, forward, without groups."""
    (axis,), src, dst = problem.shape.axes, tensors["src"], tensors["dst"]
    wide = np.zeros((*dst.shape[:2], axis.output * axis.stride + axis.extent + 1), F32)
    for tap in range(axis.kernel):
        places = np.arange(axis.output) * axis.stride + tap * (axis.dilation + 1) + shift
        shares = np.einsum("nci,oc->noi", src, tensors["weights"][..., tap])
        wide[..., places] = shares + (wide[..., places] if clears else 0)
    dst[...] = wide[..., axis.padding :][..., : axis.input] + tensors["bias"][:, None]


def softmax(problem, tensors, top=np.max, exp=np.exp, total=np.sum, eps=0):
    options = {"axis": problem.axis, "keepdims": True}
    if problem.dir == "BWD_D":
        y, dy = tensors["dst"], tensors["diff_dst"]
        tensors["diff_src"][...] = y * (dy - total(y * dy, **options))
        return
    z = tensors["src"] - top(tensors["src"], **options)
    sums = total(exp(z), **options) + F32(eps)
    tensors["dst"][...] = z - np.log(sums) if problem.is_log else exp(z) / sums


def shuffle(problem, tensors, inverts=False):
    """Along axis 1."""
    source, target = (tensors[name] for name in problem.data_names)
    rows = (problem.group, -1) if (problem.dir == "BWD_D") != inverts else (-1, problem.group)
    groups = source.reshape(len(source), *rows, *source.shape[2:])
    target[...] = groups.swapaxes(1, 2).reshape(source.shape)


def concat(problem, tensors, order=1, scaled=lambda number: number):
    parts = [
        tensors[name] * tensors.get(f"msrc{scaled(number)}_scales", 1)
        for number, name in enumerate(problem.source_names)
    ]
    tensors["dst"][...] = np.concatenate(parts[::order], problem.axis)


def weighted_sum(problem, tensors, accumulator=F32):
    total = np.zeros(tensors["dst"].shape, accumulator)
    for name, scale in zip(problem.source_names, problem.scales, strict=True):
        total += (F32(scale) * tensors[name].astype(F32)).astype(accumulator)
    store(tensors["dst"], total)


sum = weighted_sum
