"""Element-wise functions and post-ops as ONNX nodes."""

from collections.abc import Callable

import onnx

from benchpy.backends.onnx.graph import Graph, require
from benchpy.numerics.epilogue import Step

_PLAIN = {"tanh": "Tanh", "logistic": "Sigmoid", "exp": "Exp", "sqrt": "Sqrt", "abs": "Abs"}
_PLAIN |= {"log": "Log", "mish": "Mish", "gelu_erf": "Gelu", "round": "Round"}
_ARITHMETIC = {each.lower(): each for each in ("Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu")}
_COMPARISONS = {"ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}
_COMPARISONS |= {"eq": "Equal", "ne": "Equal"}


def times(graph: Graph, x: str, factor: float) -> str:
    return x if factor == 1 else graph.node("Mul", x, factor)


# Each takes the graph, x, alpha and beta.
_FUNCTIONS: dict[str, Callable[[Graph, str, float, float], str]] = {
    "relu": lambda g, x, a, b: g.node("LeakyRelu", x, alpha=a) if a else g.node("Relu", x),
    "elu": lambda g, x, a, b: g.node("Elu", x, alpha=a),
    "clip": lambda g, x, a, b: g.node("Clip", x, a, b),
    "clip_v2": lambda g, x, a, b: g.node("Clip", x, a, b),
    "square": lambda g, x, a, b: g.node("Mul", x, x),
    "linear": lambda g, x, a, b: g.node("Add", times(g, x, a), b),
    "pow": lambda g, x, a, b: times(g, g.node("Pow", x, b), a),
    "soft_relu": lambda g, x, a, b: g.node("Div", g.node("Softplus", times(g, x, a)), a),
    "swish": lambda g, x, a, b: g.node("Mul", x, g.node("Sigmoid", times(g, x, a))),
    "gelu_tanh": lambda g, x, a, b: g.node("Gelu", x, approximate="tanh"),
    "hardsigmoid": lambda g, x, a, b: g.node("HardSigmoid", x, alpha=a, beta=b),
    "hardswish": lambda g, x, a, b: g.node("Mul", x, g.node("HardSigmoid", x, alpha=a, beta=b)),
}


def function(graph: Graph, name: str, x: str, alpha: float, beta: float) -> str:
    if name in _PLAIN:
        return graph.node(_PLAIN[name], x)
    return _FUNCTIONS[name](graph, x, float(alpha), float(beta))


def combined(graph: Graph, name: str, first: str, second: str) -> str:
    if name in _ARITHMETIC:
        return graph.node(_ARITHMETIC[name], first, second)
    require(name in _COMPARISONS, name)
    holds = graph.node(_COMPARISONS[name], first, second)
    holds = graph.node("Not", holds) if name == "ne" else holds
    return graph.node("Cast", holds, to=onnx.TensorProto.FLOAT)


def after(graph: Graph, step: Step, x: str) -> str:
    if not step.operand:
        return function(graph, step.kind, x, step.alpha, step.beta)
    operand = graph.tensor(step.operand)
    if step.axis is not None:
        operand = graph.reshaped(operand, step.operand_shape(len(graph.specs["dst"].shape)))
    return combined(graph, step.kind, x, operand)
