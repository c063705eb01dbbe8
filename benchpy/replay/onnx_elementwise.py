"""ONNX's element-wise operators, normalizations, reductions and copies."""

from math import prod

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.replay.onnx_node import FORWARD, Node, Rule
from benchpy.replay.operands import Tensor
from benchpy.replay.operations import LARGEST, times

# Each function's algorithm, alpha and beta. The node's attributes of those names replace the two.
_FUNCTIONS: dict[str, tuple[str, float, float]] = {
    **{
        x: (x.lower(), 0, 0) for x in ("Relu", "Tanh", "Exp", "Log", "Sqrt", "Abs", "Mish", "Round")
    },
    "Sigmoid": ("logistic", 0, 0),
    "Neg": ("linear", -1, 0),
    "Reciprocal": ("pow", 1, -1),
    "LeakyRelu": ("relu", 0.01, 0),
    "Elu": ("elu", 1, 0),
    "Softplus": ("soft_relu", 1, 0),
    "Swish": ("swish", 1, 0),
    "HardSigmoid": ("hardsigmoid", 0.2, 0.5),
    "HardSwish": ("hardswish", 1 / 6, 0.5),
    "com.microsoft.QuickGelu": ("swish", 1.702, 0),
}
_GELUS = ("Gelu", *(f"com.microsoft.{each}Gelu" for each in ("", "Bias", "Fast")))
_BINARY = {name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "Min", "Max")}
_BINARY |= {"Sum": "add", "Mean": "add", "Equal": "eq", "Less": "lt", "Greater": "gt"}
_BINARY |= {"LessOrEqual": "le", "GreaterOrEqual": "ge"}
# Each one's algorithm and power.
_REDUCTIONS = {f"Reduce{name}": (name.lower(), 1) for name in ("Sum", "Mean", "Max", "Min")}
_REDUCTIONS |= {"ReduceProd": ("mul", 1), "ReduceSumSquare": ("norm_lp_power_p_sum", 2)}
_REDUCTIONS |= {"ReduceL1": ("norm_lp_sum", 1), "ReduceL2": ("norm_lp_sum", 2)}
_RMS_NORMS = ("RMSNormalization", "SimplifiedLayerNormalization")
_SKIP_NORMS = [f"com.microsoft.Skip{each}LayerNormalization" for each in ("", "Simplified")]


def _function(node: Node) -> Problem:
    alg, alpha, beta = _FUNCTIONS[node.kind]
    parameters = node.attribute("alpha", alpha), node.attribute("beta", beta)
    return node.eltwise(FORWARD, node.input(), alg, *parameters)


def _selu(node: Node) -> Problem:
    alpha, gamma = node.attribute("alpha", 1.67326319), node.attribute("gamma", 1.05070102)
    return node.eltwise(FORWARD, node.input(), "elu", alpha, post_ops=times(gamma))


def _gelu(node: Node) -> Problem:
    is_tanh = node.attribute("approximate") == "tanh" or "Fast" in node.kind
    alg = "gelu_tanh" if is_tanh else "gelu_erf"
    if bias := node.optional(1):
        return node.binary("add", node.input(), bias, post_ops=alg)
    return node.eltwise(FORWARD, node.input(), alg)


def _erf(node: Node) -> Problem:
    node.note("gelu_erf stands for it, which takes three more operations")
    return node.eltwise(FORWARD, node.input(), "gelu_erf")


def _clip(node: Node) -> Problem:
    low, high = node.setting("min", 1, -LARGEST), node.setting("max", 2, LARGEST)
    return node.clip(FORWARD, node.input(), min(low, high), high)


def _binary(node: Node) -> list[Problem]:
    """More than two operands are taken one after the other."""
    result, *others = map(node.input, range(node.input_count))
    dst, problems = node.output(), list[Problem]()
    for each in others:
        is_last = len(problems) == len(others) - 1
        factor = 1 / node.input_count if node.kind == "Mean" and is_last else 1
        problems.append(
            node.binary(_BINARY[node.kind], result, each, dst.type, post_ops=times(factor))
        )
        result = Tensor(problems[-1].tensors()["dst"].shape, dst.dtype)
    return problems or [node.reorder(result, dst)]


def _batch_norm(node: Node) -> Problem:
    node.implied("momentum", inputs=(1, 2, 3, 4))
    direction, flags = ("FWD_D", "CH") if node.attribute("training_mode") else (FORWARD, "GCH")
    return node.bnorm(direction, node.input(), flags, node.attribute("epsilon", 1e-5))


def _group_norm(node: Node) -> Problem:
    src, eps = node.input(), node.attribute("epsilon", 1e-5)
    if node.input(1).dims != src.dims[1:2] or node.input(2).dims != src.dims[1:2]:
        node.note("each channel has a scale and a shift, not each group")
    return node.gnorm(FORWARD, src, node.attribute("num_groups", src.dims[1]), "CH", eps)


def _layer_norm(node: Node) -> Problem:
    src, eps = node.input(), node.attribute("epsilon", 1e-5)
    scale, shift = node.input(1), node.optional(2)
    axes = len(src.dims) - node.attribute("axis", -1) % len(src.dims)
    if any(prod(each.dims) != prod(src.dims[-axes:]) for each in (scale, shift) if each):
        node.note("its scale and shift have a value for each normalized element")
    node.usual("stash_type", 1)
    flags = "C" + "H" * bool(shift) + "M" * (node.kind in _RMS_NORMS)
    return node.lnorm(FORWARD, src, axes, scale, flags, eps)


def _skip_norm(node: Node) -> list[Problem]:
    src, is_rms = node.input(), "Simplified" in node.kind
    shift, bias = None if is_rms else node.optional(3), node.optional(3 if is_rms else 4)
    node.implied(outputs=(3,))  # The sum.
    post_ops = f"add:{bias.type}:{bias.mask(len(src.dims))}" if bias else ""
    flags, eps = "C" + "H" * bool(shift) + "M" * is_rms, node.attribute("epsilon", 1e-12)
    added = node.binary("add", src, node.input(1), post_ops=post_ops)
    return [added, node.lnorm(FORWARD, src, 1, node.input(2), flags, eps)]


def _lrn(node: Node) -> Problem:
    defaults = {"size": None, "alpha": 1e-4, "beta": 0.75, "bias": 1}
    if node.attribute("size") % 2 == 0:
        node.note("a window of even size has oneDNN's extent")
    return node.lrn(node.input(), *(node.attribute(*each) for each in defaults.items()))


def _softmax(node: Node) -> Problem:
    src, is_old = node.input(), node.opset < 13
    axis = node.attribute("axis", 1 if is_old else -1) % len(src.dims)
    if is_old:  # These take all dimensions from the axis on together.
        src = Tensor((*src.dims[:axis], prod(src.dims[axis:])), src.dtype)
    return node.softmax(FORWARD, node.kind.upper(), src, axis)


def _reduction(node: Node) -> Problem:
    (alg, p), axes = _REDUCTIONS[node.kind], node.setting("axes", 1, [])
    node.implied("keepdims")
    if node.attribute("noop_with_empty_axes") and not axes:
        return node.of_single_terms(alg, node.input(), p)
    return node.reduction(alg, node.input(), axes, p)


def _transpose(node: Node) -> Problem:
    src = node.input()
    order = node.attribute("perm", range(len(src.dims))[::-1])
    return node.reorder(src.permuted(order), node.output())


def _cast(node: Node) -> Problem:
    src, dst = node.input(), node.output()
    node.implied("to", inputs=(1,))
    if node.is_boolean("output") and not node.is_boolean("input"):
        return node.binary("ne", src, Tensor((), src.dtype), "u8")
    if dst.type.startswith(("f8", "f4", "e8")):
        node.note("a value out of range may become another one")
    return node.cast(src, dst)


def _concat(node: Node) -> Problem:
    return node.concat(list(map(node.input, range(node.input_count))), node.attribute("axis"))


def _power(node: Node) -> Problem:
    if (exponents := node.constant(1)) is None or len(set(exponents.flat)) != 1:
        raise InputError("its exponent is not one number that is known before the model runs")
    return node.power(FORWARD, node.input(), float(exponents.flat[0]))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), _group_norm),
    **dict.fromkeys(("LayerNormalization", *_RMS_NORMS), _layer_norm),
    **dict.fromkeys(_SKIP_NORMS, _skip_norm),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(_FUNCTIONS, _function),
    **dict.fromkeys(_GELUS, _gelu),
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_REDUCTIONS, _reduction),
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    "BatchNormalization": _batch_norm,
    "LRN": _lrn,
    "Selu": _selu,
    "Erf": _erf,
    "Clip": _clip,
    "Pow": _power,
    "Where": lambda node: node.select(*map(node.input, range(3))),
    "PRelu": lambda node: node.prelu(FORWARD, node.input(0), node.input(1)),
    "Transpose": _transpose,
    "Concat": _concat,
}
