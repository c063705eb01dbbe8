"""A recurrent network as one node for each layer and direction."""

from typing import Any

import numpy as np

from benchpy.backends.onnx.graph import Graph, require
from benchpy.drivers.rnn import Rnn

# Each cell's operator, and oneDNN's gates in ONNX's order.
_CELLS = {
    "VANILLA_RNN": ("RNN", [0]),
    "VANILLA_LSTM": ("LSTM", [0, 3, 1, 2]),
    "VANILLA_GRU": ("GRU", [0, 1, 2]),
    "LBR_GRU": ("GRU", [0, 1, 2]),
}


def add_rnn(graph: Graph, problem: Rnn) -> None:
    shape, states = problem.shape, [n for n in ("iter", "iter_c") if f"src_{n}" in graph.specs]
    require(problem.alg in _CELLS, "attention")
    require(not problem.with_peephole and not problem.with_projection, "peepholes and projections")
    require(problem.alg != "VANILLA_RNN" or problem.activation == "TANH", "this activation")
    require(shape.sic == shape.dhc and not problem.skip_nonlinear, "a state that changes its size")
    firsts, src = [graph.tensor(f"src_{name}") for name in states], graph.tensor("src_layer")
    tops, finals = [], {}
    for direction in range(problem.directions):
        x = src
        for layer in range(shape.l):
            index = graph.integers([[layer, direction]])
            own = [graph.node("GatherND", each, index) for each in firsts]
            x, *finals[layer, direction] = _layer(graph, problem, x, own, (layer, direction))
            x = graph.reshaped(x, [shape.t, shape.mb, shape.dhc])
        tops.append(x)
    joined = (
        graph.node("Sum", *tops)
        if problem.direction == "sum"
        else graph.node("Concat", *tops, axis=2)
    )
    graph.output("dst_layer", joined)
    for number, name in enumerate(states):
        stacked = graph.node("Concat", *(finals[key][number] for key in sorted(finals)), axis=0)
        graph.output(f"dst_{name}", graph.reshaped(stacked, graph.specs[f"dst_{name}"].shape))


def _layer(
    graph: Graph, problem: Rnn, x: str, states: list[str], stack: tuple[int, int]
) -> list[str]:
    (operator, gates), size = _CELLS[problem.alg], problem.shape.dhc
    *weights, bias = (
        graph.fixed_values(n)[stack] for n in ("weights_layer", "weights_iter", "bias")
    )
    matrices = (each[:, gates].reshape(len(each), -1).T for each in weights)
    # ONNX has a second bias, which is zero except inside a reset gate.
    biases = np.stack([bias[gates], np.zeros_like(bias[gates])])
    if problem.alg == "LBR_GRU":
        biases[1, 2] = bias[3]
    is_reversed = stack[1] or problem.direction == "right2left"
    attributes: dict[str, Any] = {"linear_before_reset": 1} if problem.alg == "LBR_GRU" else {}
    attributes |= {"hidden_size": size, "direction": "reverse" if is_reversed else "forward"}
    constants = (graph.constant(each[None]) for each in (*matrices, biases.ravel()))
    return graph.node_with_outputs(
        1 + len(states), operator, x, *constants, "", *states, **attributes
    )
