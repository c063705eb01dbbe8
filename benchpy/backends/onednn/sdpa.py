"""oneDNN's attention. On a CPU it has no primitive, so this is the graph that the library fuses."""

from math import prod, sqrt

import numpy as np

from benchpy.backends.onednn.graph import Graph
from benchpy.backends.onednn.library import Handle, Library
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.sdpa import Sdpa
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array


def prepare(library: Library, problem: Sdpa, _: Tensors, context: Context) -> Plan:
    _require_supported(problem)
    graph, shape = Graph(library), problem.shape
    query, key, value, dst = (_view(problem, context, n) for n in ("query", "key", "value", "dst"))
    dims = (*query.shape[:-1], shape.keys)
    has_rows = key.strides[-2] < key.strides[-1]
    factors = graph.of_array(query), graph.of_array(key.mT if has_rows else key)
    scores = graph.add("matmul", factors, graph.intermediate(dims), transpose_b=has_rows)
    root = sqrt(shape.query[-1])
    kind, scale = ("divide", root) if problem.scale == "div" else ("multiply", 1 / root)
    scale = graph.of_array(np.array([scale], np.float32))
    scores = graph.add(kind, [scores, scale], graph.intermediate(dims))
    if problem.causal_offset is not None:
        scores = _causal(graph, problem, scores, dims)
    elif problem.mask != "none":
        mask = graph.of_array(_view(problem, context, "mask"))
        scores = graph.add("add", [scores, mask], graph.intermediate(dims))
    weights = graph.intermediate(dims, problem.dt[2])
    graph.add("softmax", [scores], weights, axis=-1, mode="inf_as_zero")
    result = graph.add("matmul", [weights, graph.of_array(value)], graph.of_array(dst))
    return Plan("graph:sdpa", graph.compiled(result), context.outputs)


def _require_supported(problem: Sdpa) -> None:
    specs, attributes = problem.tensors().values(), problem.attributes
    lacking = {
        "the backward pass of attention": problem.dir == "BWD_D",
        "blocked layouts in a graph": any(s.layout and s.layout.is_blocked for s in specs),
        "empty tensors in a graph": not all(prod(each.shape) for each in specs),
        "--attr-scratchpad=user in a graph": attributes.scratchpad == "user",
    }
    for feature in (text for text, holds in lacking.items() if holds):
        raise Unsupported(f"Case not supported: {feature}")


def _view(problem: Sdpa, context: Context, name: str) -> Array:
    """With shared key heads, the heads become two axes: the key head, and which sharer."""
    array = context.tensor(name).logical()
    if problem.shape.group == 1:
        return array
    batch, heads, *matrix = array.shape
    key_heads = min(heads, problem.shape.key[1])
    first, second, *rest = array.strides
    strides = first, second * (heads // key_heads), second, *rest
    return np.lib.stride_tricks.as_strided(
        array, (batch, key_heads, heads // key_heads, *matrix), strides
    )


def _causal(graph: Graph, problem: Sdpa, scores: Handle, dims: tuple[int, ...]) -> Handle:
    queries, keys = (
        graph.add("gen_index", [scores], graph.intermediate(dims, "s32"), axis=axis)
        for axis in (-2, -1)
    )
    if problem.mask == "causal_bottom_right":
        for kind, size in (("add", problem.shape.keys), ("subtract", problem.shape.queries)):
            operand = graph.of_array(np.array([size], np.int32))
            queries = graph.add(kind, [queries, operand], graph.intermediate(dims, "s32"))
    is_seen = graph.add("greater_equal", [queries, keys], graph.intermediate(dims, "boolean"))
    hidden = graph.of_array(np.array([-np.inf], np.float32))
    return graph.add("select", [is_seen, scores, hidden], graph.intermediate(dims))
