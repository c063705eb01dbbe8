"""Right f32 kernels for the norms, binary, reduction, prelu and resampling, beside twins.py."""

import numpy as np

F32 = np.float32


def as_given(values):
    return values


def mean_of(values):
    return values.mean(-1, keepdims=True)


def two_pass(deviations, _):
    return mean_of(deviations * deviations)


def normalization(
    problem,
    tensors,
    mean=mean_of,
    variance_of=two_pass,
    deviation=lambda variance, eps: np.sqrt(variance + eps),
    centres=None,
    parameter=as_given,
    total=np.sum,
):
    """Without the flag G."""
    shape, centres = problem.grouped_dims, "M" not in problem.flags if centres is None else centres
    lines, eps = (*shape[:2], -1), F32(problem.eps)
    x = tensors["src"].astype(F32).reshape(lines)
    scale, shift = (
        parameter(tensors[name]).reshape(*shape[1:3], 1)
        if name in tensors
        else F32(name == "scale")
        for name in ("scale", "shift")
    )
    if not problem.is_backward:
        centre = mean(x) if centres else F32(0)
        variance = variance_of(x - centre, x)
        dst = ((x - centre) / deviation(variance, eps)).reshape(shape) * scale + shift
        found = {"dst": dst, "mean": centre, "variance": variance}
    else:
        centre = tensors["mean"].reshape(lines) if "mean" in tensors else 0
        inverse = 1 / deviation(tensors["variance"].reshape(lines), eps)
        x, dy = (x - centre) * inverse, tensors["diff_dst"].astype(F32).reshape(shape)
        t = (dy * scale).reshape(lines)
        found = {
            "diff_src": (t - (mean(t) if centres else 0) - x * mean(t * x)) * inverse,
            "diff_scale": total(dy * x.reshape(shape), (0, 3)),
            "diff_shift": total(dy, (0, 3)),
        }
    for name in found.keys() & tensors.keys():
        tensors[name][...] = found[name].reshape(tensors[name].shape)


lnorm = gnorm = normalization


def binary(problem, tensors, second=as_given, operator=None, chooses=lambda c: c != 0):
    a = tensors["src0"].astype(F32) * tensors.get("src_scales", F32(1))
    b = second(tensors["src1"].astype(F32) * tensors.get("src1_scales", F32(1)))
    names = {"add": np.add, "div": np.divide, "max": np.maximum, "ge": np.greater_equal}
    if problem.alg == "select":
        result = np.where(chooses(tensors["condition"]), a, b)
    else:
        result = (operator or names[problem.alg])(a, b)
    is_integer = tensors["dst"].dtype.kind == "i"
    tensors["dst"][...] = np.rint(result).clip(-128, 127) if is_integer else result


def reduction(problem, tensors, terms=as_given, larger=np.max, surplus=0, root=np.sqrt):
    """Norms only as norm_lp_sum with a p of 2."""
    lines = terms(problem.lines.of(tensors["src"]).astype(F32))
    result = {
        "sum": lambda: np.cumsum(lines, 1)[:, -1],
        "mean": lambda: lines.sum(1) / F32(lines.shape[1] + surplus),
        "max": lambda: larger(lines, 1),
        "mul": lambda: lines.prod(1),
        "norm_lp_sum": lambda: root((lines * lines).sum(1) + F32(problem.eps)),
    }[problem.alg]()
    tensors["dst"][...] = result.reshape(tensors["dst"].shape)


def prelu(problem, tensors, passes=np.greater, slopes=as_given, terms=as_given):
    x, w = tensors["src"].astype(F32), slopes(tensors["weights"].astype(F32))
    if not problem.is_backward:
        tensors["dst"][...] = np.where(passes(x, 0), x, x * w)
        return
    dy = tensors["diff_dst"].astype(F32)
    tensors["diff_src"][...] = np.where(passes(x, 0), dy, dy * w)
    products = terms(np.minimum(x, 0) * dy)
    tensors["diff_weights"][...] = products.sum(problem.shape.differing_axes, keepdims=True)


def centres_of(i, o):
    return (np.arange(o, dtype=F32) + F32(0.5)) * F32(i / o) - F32(0.5)


def resampling(problem, tensors, centres=centres_of, share=as_given, nearest=None, adds=True):
    """1D."""
    ((i, o),) = problem.shape.axes
    position = centres(i, o).clip(0, i - 1)
    below = position.astype(int)
    part = share((position - below).astype(F32))
    taps = [(below, 1 - part), (np.minimum(below + 1, i - 1), part)]
    if problem.alg == "nearest":
        taps = [(nearest(position) if nearest else (2 * np.arange(o) + 1) * i // (2 * o), F32(1))]
    if problem.dir != "BWD_D":
        tensors["dst"][...] = sum(tensors["src"][..., at] * weight for at, weight in taps)
        return
    tensors["diff_src"][...] = 0
    for at, weight in taps:
        if adds:
            np.add.at(tensors["diff_src"], (..., at), tensors["diff_dst"] * weight)
        else:
            tensors["diff_src"][..., at] += tensors["diff_dst"] * weight
