"""Each driver's nodes. A function adds them to the graph, and returns the value of dst."""

from collections.abc import Callable
from math import prod, sqrt
from typing import Any

import numpy as np

from benchpy.backends.onnx import functions
from benchpy.backends.onnx.graph import Graph, require
from benchpy.backends.onnx.rnn import add_rnn
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.window import WindowProblem
from benchpy.drivers.binary import Binary
from benchpy.drivers.bnorm import Bnorm
from benchpy.drivers.concat import Concat
from benchpy.drivers.conv import Conv
from benchpy.drivers.deconv import Deconv
from benchpy.drivers.eltwise import Eltwise
from benchpy.drivers.gnorm import Gnorm
from benchpy.drivers.ip import Ip
from benchpy.drivers.lnorm import Lnorm
from benchpy.drivers.lrn import Lrn
from benchpy.drivers.matmul import Matmul
from benchpy.drivers.pool import Pool
from benchpy.drivers.reduction import Reduction
from benchpy.drivers.reorder import Reorder
from benchpy.drivers.resampling import Resampling
from benchpy.drivers.rnn import Rnn
from benchpy.drivers.sdpa import Sdpa
from benchpy.drivers.shuffle import Shuffle
from benchpy.drivers.softmax import Softmax
from benchpy.drivers.sum import Sum
from benchpy.numerics.bounds import as_f32
from benchpy.numerics.expectation import Tensors

_REDUCTIONS = {"max": "Max", "min": "Min", "sum": "Sum", "mean": "Mean", "mul": "Prod"}


def graph_of(problem: Problem, inputs: Tensors, free_tag: str = "abx") -> Graph:
    graph = Graph(problem, inputs, free_tag)
    if isinstance(problem, Rnn):
        add_rnn(graph, problem)
        return graph
    require(problem.driver in _OPERATORS, "an op")
    outputs = [name for name, spec in graph.specs.items() if spec.role.is_written]
    require(outputs == ["dst"], "statistics as outputs; --dir=FWD_I has none")
    steps = epilogue_steps(problem)
    require(set(problem.operands) <= {step.operand for step in steps}, "scales of the inputs")
    dst = _OPERATORS[problem.driver](graph, problem)
    for step in steps:
        dst = functions.after(graph, step, dst)
    graph.output("dst", dst)
    return graph


def _window(problem: WindowProblem) -> dict[str, Any]:
    return {
        "kernel_shape": problem.kernel,
        "strides": problem.strides,
        "dilations": [each + 1 for each in problem.dilation],
        "pads": [*problem.padding, *(max(each, 0) for each in problem.right_padding)],
    }


def _bias(graph: Graph, problem: Conv | Deconv | Ip) -> str:
    """If scales come between, the bias is a step of the epilogue."""
    return graph.tensor("bias") if problem.sums_start_from_bias else ""


def _conv(graph: Graph, problem: Conv) -> str:
    require(problem.algorithm != "wino", "a choice of Winograd's algorithm")
    weights, window = graph.tensor("weights"), _window(problem)
    if problem.shape.groups:
        weights = graph.reshaped(weights, [problem.shape.oc or 0, -1, *problem.kernel])
    operands = graph.tensor("src"), weights, _bias(graph, problem)
    return graph.node("Conv", *operands, group=problem.groups, **window)


def _deconv(graph: Graph, problem: Deconv) -> str:
    require(problem.algorithm != "wino", "a choice of Winograd's algorithm")
    shape, groups, extra = (
        problem.shape,
        problem.groups,
        [max(-x, 0) for x in problem.right_padding],
    )
    weights = graph.reshaped(
        graph.tensor("weights"), [groups, -1, shape.ic // groups, prod(problem.kernel)]
    )
    weights = graph.reshaped(
        graph.transposed(weights, [0, 2, 1, 3]), [shape.ic, -1, *problem.kernel]
    )
    operands = graph.tensor("src"), weights, _bias(graph, problem)
    return graph.node(
        "ConvTranspose", *operands, group=groups, output_padding=extra, **_window(problem)
    )


def _ip(graph: Graph, problem: Ip) -> str:
    src, weights = (
        graph.node("Flatten", graph.tensor(name))
        if graph.specs[name].shape[2:]
        else graph.tensor(name)
        for name in ("src", "weights")
    )
    return graph.node("Gemm", src, weights, _bias(graph, problem), transB=1)


def _matmul(graph: Graph, problem: Matmul) -> str:
    product = graph.node("MatMul", graph.tensor("src"), graph.tensor("weights"))
    is_a_step = any(step.operand == "bias" for step in epilogue_steps(problem))
    if "bias" in graph.specs and not is_a_step:
        return graph.node("Add", product, graph.tensor("bias"))
    return product


def _sdpa(graph: Graph, problem: Sdpa) -> str:
    """Heads that share a key head count as more queries of one head."""
    shape, dims = problem.shape, graph.specs["query"].shape
    query, key, value = map(graph.tensor, ("query", "key", "value"))

    def regrouped(x: str, heads: int, last: int) -> str:
        return graph.reshaped(x, [dims[0], heads, -1, last]) if shape.group > 1 else x

    scores = graph.node("MatMul", regrouped(query, dims[1] // shape.group, dims[-1]), key)
    scores = functions.times(graph, regrouped(scores, dims[1], shape.keys), 1 / sqrt(dims[-1]))
    require("mask" not in graph.specs, "a mask that may hide a whole row")
    if (offset := problem.causal_offset) is not None:
        require(offset >= 0, "a mask that hides a whole row")
        is_seen = np.tri(shape.queries, shape.keys, offset, bool)
        scores = graph.node("Add", scores, graph.constant(np.where(is_seen, 0, -np.inf)))
    weights = regrouped(graph.node("Softmax", scores, axis=-1), dims[1] // shape.group, shape.keys)
    return regrouped(graph.node("MatMul", weights, value), dims[1], graph.specs["dst"].shape[-1])


def _pool(graph: Graph, problem: Pool) -> str:
    axes, window = problem.shape.axes, _window(problem)
    require(
        all(max(x.padding, x.right_padding) < x.kernel for x in axes),
        "padding as wide as the kernel",
    )
    require(all(x.tap_counts().all() for x in axes), "a window that lies wholly in padding")
    require(all(x.right_padding > -x.stride for x in axes), "an unused last window")
    if problem.alg == "max":
        return graph.node("MaxPool", graph.tensor("src"), **window)
    if all((x.output, x.kernel, x.padding, x.dilation) == (1, x.input, 0, 0) for x in axes):
        return graph.node("GlobalAveragePool", graph.tensor("src"))
    if not any(problem.dilation):
        del window["dilations"]
    counts_padding = int(problem.alg == "avg_p")
    return graph.node(
        "AveragePool", graph.tensor("src"), count_include_pad=counts_padding, **window
    )


def _lrn(graph: Graph, problem: Lrn) -> str:
    shape, (_, size, alpha, beta, k) = problem.shape, problem.parameters
    require(problem.alg == "ACROSS" and size % 2, "a window that is even, or within a channel")
    require(alpha > 0 and beta > 0, "an alpha or a beta of 0")
    src, is_2d = graph.tensor("src"), len(shape.spatial) == 2
    src = src if is_2d else graph.reshaped(src, [shape.mb, shape.ic, 1, -1])
    dst = graph.node("LRN", src, size=size, alpha=alpha, beta=beta, bias=k)
    return dst if is_2d else graph.reshaped(dst, shape.dims)


def _parameters(graph: Graph, channels: int) -> tuple[str, str]:
    scale, shift = graph.tensor("scale"), graph.tensor("shift")
    return scale or graph.constant(np.ones(channels)), shift or graph.constant(np.zeros(channels))


def _bnorm(graph: Graph, problem: Bnorm) -> str:
    require("G" in problem.flags, "the statistics of a batch, which are for training")
    operands = *_parameters(graph, problem.shape.ic), *map(graph.tensor, ("mean", "variance"))
    dst = graph.node("BatchNormalization", graph.tensor("src"), *operands, epsilon=problem.eps)
    dst = graph.node("Add", dst, graph.tensor("src_add")) if "A" in problem.flags else dst
    return graph.node("Relu", dst) if problem.has_relu else dst


def _lnorm(graph: Graph, problem: Lnorm) -> str:
    require("G" not in problem.flags, "given statistics")
    src, (scale, shift) = graph.tensor("src"), _parameters(graph, problem.dims[-1])
    if problem.is_centred:
        return graph.node("LayerNormalization", src, scale, shift, epsilon=problem.eps)
    # As models export it. Both libraries fuse these nodes.
    mean = graph.node("ReduceMean", graph.node("Pow", src, 2), graph.integers([-1]))
    dst = graph.node("Div", src, graph.node("Sqrt", graph.node("Add", mean, problem.eps)))
    dst = graph.node("Mul", dst, scale)
    return graph.node("Add", dst, shift) if "H" in problem.flags else dst


def _gnorm(graph: Graph, problem: Gnorm) -> str:
    """As PyTorch exports it."""
    require("G" not in problem.flags, "given statistics")
    groups, per_channel = problem.shape.g, [-1] + [1] * len(problem.shape.spatial)
    src = graph.reshaped(graph.tensor("src"), [problem.shape.mb, groups, -1])
    neutral = graph.constant(np.ones(groups)), graph.constant(np.zeros(groups))
    dst = graph.reshaped(
        graph.node("InstanceNormalization", src, *neutral, epsilon=problem.eps), problem.dims
    )
    for name, operator in (("scale", "Mul"), ("shift", "Add")):
        if name in graph.specs:
            dst = graph.node(operator, dst, graph.reshaped(graph.tensor(name), per_channel))
    return dst


def _eltwise(graph: Graph, problem: Eltwise) -> str:
    name, parameters = problem.alg.removesuffix("_dst"), map(as_f32, (problem.alpha, problem.beta))
    return functions.function(graph, name, graph.tensor("src"), *parameters)


def _softmax(graph: Graph, problem: Softmax) -> str:
    require(problem.alg != "SOFTMAX_INF_AS_ZERO", problem.alg)
    return graph.node(
        "LogSoftmax" if problem.is_log else "Softmax", graph.tensor("src"), axis=problem.axis
    )


def _binary(graph: Graph, problem: Binary) -> str:
    return functions.combined(graph, problem.alg, graph.tensor("src0"), graph.tensor("src1"))


def _reduction(graph: Graph, problem: Reduction) -> str:
    is_norm = (
        problem.alg in ("norm_lp_max", "norm_lp_sum") and problem.p in (1, 2) and not problem.eps
    )
    require(is_norm or problem.alg in _REDUCTIONS, "a norm other than L1 and L2")
    kind = f"L{problem.p:.0f}" if is_norm else _REDUCTIONS[problem.alg]
    return graph.node(f"Reduce{kind}", graph.tensor("src"), graph.integers(problem.axes))


def _resampling(graph: Graph, problem: Resampling) -> str:
    operands = graph.tensor("src"), "", "", graph.integers(problem.shape.dst)
    return graph.node("Resize", *operands, mode=problem.alg, nearest_mode="round_prefer_ceil")


def _shuffle(graph: Graph, problem: Shuffle) -> str:
    dims, axis = problem.shape.dims, problem.axis
    rows = [prod(dims[:axis]), -1, problem.group, prod(dims[axis + 1 :])]
    return graph.reshaped(
        graph.transposed(graph.reshaped(graph.tensor("src"), rows), [0, 2, 1, 3]), dims
    )


def _concat(graph: Graph, problem: Concat) -> str:
    return graph.node("Concat", *map(graph.tensor, problem.source_names), axis=problem.axis)


def _sum(graph: Graph, problem: Sum) -> str:
    pairs = zip(problem.source_names, problem.scales, strict=True)
    return graph.node(
        "Sum", *(functions.times(graph, graph.tensor(x), scale) for x, scale in pairs)
    )


def _reorder(graph: Graph, problem: Reorder) -> str:
    require(not problem.operands, "scales and zero points")
    return graph.tensor("src")


_OPERATORS: dict[str, Callable[[Graph, Any], str]] = {
    "conv": _conv,
    "deconv": _deconv,
    "ip": _ip,
    "matmul": _matmul,
    "sdpa": _sdpa,
    "pool": _pool,
    "lrn": _lrn,
    "bnorm": _bnorm,
    "lnorm": _lnorm,
    "gnorm": _gnorm,
    "eltwise": _eltwise,
    "softmax": _softmax,
    "binary": _binary,
    "reduction": _reduction,
    "prelu": lambda graph, _: graph.node("PRelu", graph.tensor("src"), graph.tensor("weights")),
    "resampling": _resampling,
    "shuffle": _shuffle,
    "concat": _concat,
    "sum": _sum,
    "reorder": _reorder,
}
