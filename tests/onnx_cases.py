"""Runs the node tests of the onnx package through replay's problems and benchpy's references.

python tests/onnx_cases.py prints how many are exact, approximate and not covered.
"""

import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from benchpy.drivers.base.outputs import expectations
from benchpy.errors import InputError
from benchpy.numerics.data_sets import DataSet
from benchpy.replay.onnx_graph import Graph
from benchpy.replay.onnx_model import RULES, model_of
from benchpy.replay.onnx_node import Node
from benchpy.replay.onnx_shapes import Shapes
from benchpy.replay.workload import APPROXIMATE, EXACT, NOT_COVERED
from benchpy.tensors.dtypes import numpy_type

IDLE = "constant or views"
# The names of a node's inputs in its problem, where they are in the same order and layout.
NAMES = {
    **dict.fromkeys(("MatMul", "Gemm", "Conv", "ConvTranspose", "PRelu"), "src weights bias"),
    "BatchNormalization": "src scale shift mean variance",
    "Where": "condition src0 src1",
    "QuantizeLinear": "src dst_scales dst_zero_points",
    "DequantizeLinear": "src src_scales src_zero_points",
    **dict.fromkeys(
        ("MatMulInteger", "ConvInteger"), "src weights src_zero_points wei_zero_points"
    ),
    **dict.fromkeys(
        ("QLinearMatMul", "QLinearConv"),
        "src src_scales src_zero_points weights wei_scales wei_zero_points dst_scales "
        "dst_zero_points bias",
    ),
}
# For each of oneDNN's gates, its place among ONNX's.
GATES = {"LSTM": [0, 2, 3, 1], "GRU": [0, 1, 2], "RNN": [0]}


@cache
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def model_for(case, has_constants):
    """In a real model, the inputs after the first are mostly constants, such as axes or limits."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for each, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
        if has_constants and isinstance(value := as_array(value), np.ndarray | np.generic):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), each.name))
    return model


def kind_of(case, has_constants):
    try:
        totals = model_of(model_for(case, has_constants), {}).totals()
    except InputError:
        return NOT_COVERED
    return next((each for each in (NOT_COVERED, APPROXIMATE, EXACT) if totals[each].calls), IDLE)


def assert_gives_its_outputs(case, has_constants):
    model, (given, wanted) = model_for(case, has_constants), case.data_sets[0]
    shapes = Shapes(model, {})
    nodes = list(model.graph.node)
    work = {next(filter(None, n.output)): n for n, _ in Graph(model.graph, shapes).work()}
    values = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    values |= {x.name: as_array(value) for x, value in zip(model.graph.input, given, strict=True)}
    for node in nodes:
        node = work.get(next(filter(None, node.output)), node)
        inputs = [np.asarray(values[each]) if each else None for each in node.input]
        if node in work.values():
            results = _translated(node, shapes, inputs)
        else:
            results = _evaluated(node, shapes, values)
        values |= dict(zip(node.output, results, strict=False))
    for output, expected in zip(model.graph.output, map(as_array, wanted), strict=True):
        got, expected = np.asarray(values[output.name]), np.asarray(expected)
        assert got.shape == expected.shape
        # ONNX computed its 16-bit outputs in that type, step by step.
        tolerance = {"float16": 2e-3, "bfloat16": 2e-2}.get(expected.dtype.name, 0)
        np.testing.assert_allclose(
            got.astype(float),
            expected.astype(float),
            max(case.rtol, tolerance),
            max(case.atol, tolerance, 1e-6),
        )


def _evaluated(node, shapes, values):
    given = {name: values[name] for name in node.input if name}
    ends = [[*map(helper.make_empty_tensor_value_info, each)] for each in (given, node.output)]
    graph = helper.make_graph([node], "", *ends)
    return ReferenceEvaluator(graph, opsets={"": shapes.opset}).run(None, given)


def _translated(node, shapes, inputs):
    translation = Node(node, shapes)
    problems = translation.problems(RULES[translation.kind])
    inputs, attribute = [*inputs, *[None] * 8], translation.attribute
    if node.op_type in GATES:
        results = _recurrent(node.op_type, problems[0], inputs, attribute("layout"))
    elif node.op_type == "Attention":
        results = _attention(problems, inputs)
    elif problems[0].driver == "binary" and node.op_type != "Where":
        results = [inputs[0]]
        for problem, other in zip(problems, inputs[1:], strict=False):
            other = np.zeros(()) if node.op_type.startswith("Cast") else other
            pair = sorted([results[0], other], key=lambda x: x.size != _size(problem, "src0"))
            results = [_run(problem, {"src0": pair[0], "src1": pair[1]})["dst"]]
    else:
        (problem,) = problems
        results = [_run(problem, _named(node.op_type, problem, inputs, attribute))["dst"]]
    pairs = zip(node.output, results, strict=False)
    return [name and _as_in_onnx(each, shapes.tensor(name)) for name, each in pairs]


def _as_in_onnx(values, tensor):
    return values.reshape(tensor.dims).astype(numpy_type(tensor.dtype))


def _size(problem, name):
    return np.prod(problem.tensors()[name].shape)


def _named(kind, problem, inputs, attribute):
    if kind == "Concat":
        return {f"src_{n}": x for n, x in enumerate(x for x in inputs if x is not None and x.size)}
    named = dict(zip(NAMES.get(kind, "src scale shift").split(), inputs, strict=False))
    if kind == "Transpose":
        named["src"] = named["src"].transpose(attribute("perm"))
    for name, flag in (("src", "transA"), ("weights", "transB")):
        named |= {name: named[name].mT} if attribute(flag) else {}
    if kind == "ConvTranspose":
        groups, (_, *rest) = attribute("group", 1), named["weights"].shape
        named["weights"] = named["weights"].reshape(groups, -1, *rest).swapaxes(1, 2)
    return named | {name: named["bias"] for name in problem.operands if name.startswith("post_op")}


def _attention(problems, inputs):
    *appends, problem = problems
    heads = [problem.tensors()[name].shape[1] for name in ("query", "key", "value")]
    query, *rest = (
        x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2) if x.ndim == 3 else x
        for x, count in zip(inputs, heads, strict=False)
    )
    for n, append in enumerate(appends):
        rest[n] = _run(append, {"src_0": inputs[4 + n], "src_1": rest[n]})["dst"]
    named = {"query": query, "key": rest[0].swapaxes(2, 3), "value": rest[1], "mask": inputs[3]}
    dst = _run(problem, named)["dst"]
    return [dst.swapaxes(1, 2) if inputs[0].ndim == 3 else dst, *rest]


def _recurrent(kind, problem, inputs, is_batch_first):
    src, weights, recurrent, bias, _, state, cell, peephole = inputs[:8]
    ways, hidden, gates = len(weights), recurrent.shape[-1], GATES[kind]

    def by_gate(values):
        return values.reshape(ways, len(gates), hidden, -1)[:, gates].transpose(0, 3, 1, 2)

    def by_steps(values):
        return values.swapaxes(0, 1) if is_batch_first and values is not None else values

    bias = np.zeros((ways, 2 * len(gates) * hidden)) if bias is None else bias
    first, second = (by_gate(each)[:, 0] for each in np.split(bias, 2, axis=1))
    bias = first + second
    if problem.alg == "LBR_GRU":
        bias = np.concatenate([bias[:, :2], first[:, 2:], second[:, 2:]], 1)
    named = {"weights_layer": by_gate(weights), "weights_iter": by_gate(recurrent), "bias": bias}
    named |= {"src_layer": by_steps(src), "src_iter": by_steps(state), "src_iter_c": by_steps(cell)}
    if peephole is not None:
        named["weights_peephole"] = peephole.reshape(ways, 3, hidden)[:, [0, 2, 1]]
    for name in ("src_iter", "src_iter_c"):
        named[name] = np.zeros(_size(problem, "src_iter")) if named[name] is None else named[name]
    outputs = _run(problem, named)
    steps = outputs["dst_layer"].reshape(*outputs["dst_layer"].shape[:2], ways, hidden)
    states = [by_steps(outputs[name][0]) for name in ("dst_iter", "dst_iter_c") if name in outputs]
    return [steps.swapaxes(0, 1) if is_batch_first else steps.swapaxes(1, 2), *states]


def _run(problem, named):
    """A scale that the node has no input for keeps the problem's value."""
    specs = problem.tensors()
    named = {name: each.value for name, each in problem.operands.items()} | named
    inputs = {
        name: np.asarray(named[name]).astype(numpy_type(spec.dtype)).reshape(spec.shape)
        for name, spec in specs.items()
        if spec.role.is_filled
    }
    outputs = {name: np.empty(spec.shape) for name, spec in specs.items() if spec.role.is_written}
    with np.errstate(all="ignore"):
        for piece in expectations(problem, DataSet(), inputs):
            outputs[piece.output][piece.region] = piece.values
    return outputs


if __name__ == "__main__":
    for title, has_constants in (("as they are", False), ("with constant inputs", True)):
        counts = Counter(kind_of(each, has_constants) for each in cases())
        print(f"{len(cases())} node tests of onnx {onnx.__version__}, {title}: {dict(counts)}")
