"""PyTorch's element-wise operators, reductions and copies."""

import numpy as np

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.replay.operands import Tensor, promoted
from benchpy.replay.operations import LARGEST, times
from benchpy.replay.trace_rules import Operator, Rules, with_backward
from benchpy.tensors.dtypes import is_integer

rules = Rules()

# Each function's algorithm, alpha and beta.
_FUNCTIONS: dict[str, tuple[str, float, float]] = {
    **{x: (x, 0, 0) for x in ("relu", "tanh", "exp", "log", "sqrt", "abs", "mish", "round")},
    "gelu": ("gelu_erf", 0, 0),
    "silu": ("swish", 1, 0),
    "sigmoid": ("logistic", 0, 0),
    "neg": ("linear", -1, 0),
    "rsqrt": ("pow", 1, -0.5),
    "reciprocal": ("pow", 1, -1),
    "hardswish": ("hardswish", 1 / 6, 0.5),
    "hardsigmoid": ("hardsigmoid", 1 / 6, 0.5),
    "leaky_relu": ("relu", 0.01, 0),
    "softplus": ("soft_relu", 1, 0),
    "hardtanh": ("clip", -1, 1),
}
# So many of alpha and beta are arguments after src.
_PARAMETERS = {"leaky_relu": 1, "softplus": 1, "hardtanh": 2}
# The backward passes of these read the result.
_FROM_DST = ("tanh", "sigmoid")
_BINARY = {name: name for name in ("mul", "div", "eq", "ne", "lt", "le", "gt", "ge")}
_BINARY |= {"maximum": "max", "minimum": "min"}
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "prod": "mul"}


@rules.of(with_backward(*_FUNCTIONS))
def _function(op: Operator) -> Problem:
    given, first, name = op.given, op.first, op.name.removesuffix("_backward")
    alg, *parameters = _FUNCTIONS[name]
    for n in range(_PARAMETERS.get(name, 0)):
        parameters[n] = min(max(given.value(first + 1 + n, parameters[n]), -LARGEST), LARGEST)
    if name == "gelu":
        op.note("it is taken for the form with erf, since a trace omits strings")
    elif name == "softplus":
        given.usual(first + 2, "the threshold", 20)
    elif name == "round" and not given.optional(1):
        given.usual(1, "decimals", 0)
    elif op.name == "leaky_relu_backward":
        given.implied(3)  # Whether it got the result, whose signs are the same.
    alg += "_dst" if first and name in _FROM_DST else ""
    return op.eltwise(op.direction, given.tensor(first), alg, parameters[0], parameters[1])


@rules.of("elu")
def _elu(op: Operator) -> Problem:
    """selu and celu call it too."""
    alpha, scale = op.given.value(1, 1), op.given.value(2, 1)
    op.given.usual(3, "input_scale", 1)
    return op.eltwise("FWD_D", op.given.tensor(0), "elu", alpha, post_ops=times(scale))


@rules.of("elu_backward")
def _elu_backward(op: Operator) -> Problem:
    op.given.usual(2, "the scale", 1)
    op.given.usual(3, "input_scale", 1)
    alg = "elu_dst" if op.given.value(4, False) else "elu"
    return op.eltwise("BWD_D", op.given.tensor(5), alg, op.given.value(1, 1))


@rules.of(with_backward("threshold"))
def _threshold(op: Operator) -> Problem:
    src, limit = op.given.tensor(op.first), op.given.value(op.first + 1, 0)
    if not op.first:
        op.given.usual(2, "the value below the threshold", limit)
    return op.clip(op.direction, src, limit, LARGEST)


@rules.of("clamp", "clamp_min", "clamp_max")
def _clamp(op: Operator) -> Problem:
    given, is_upper = op.given, op.name == "clamp_max"
    low = -LARGEST if is_upper else given.value(1, -LARGEST)
    high = LARGEST if op.name == "clamp_min" else given.value(1 if is_upper else 2, LARGEST)
    return op.clip("FWD_D", given.tensor(0), low, high)


@rules.of("pow")
def _power(op: Operator) -> Problem:
    if op.given.optional(1):
        raise InputError("its exponent is a tensor")
    return op.power("FWD_D", op.given.tensor(0), op.given.value(1, 2))


def _operands(op: Operator, first: int = 0) -> tuple[Tensor, Tensor]:
    """As in PyTorch, a number takes the type of the other operand, unless only it is a float."""
    op.given.implied(first + 1)  # benchpy draws the value of a number, as it does a tensor's.
    a = op.given.tensor(first)
    b = op.given.optional(first + 1) or Tensor((), a.dtype)
    if a.dims and b.dims:
        return a, b
    number, other = (b, a) if a.dims or not b.dims else (a, b)
    is_float = number.dtype in ("f64", "f32", "f16", "bf16")
    number = Tensor((), "f32" if is_float and is_integer(other.type) else other.dtype)
    return (other, number) if other is a else (number, other)


@rules.of(_BINARY)
def _binary(op: Operator) -> Problem:
    a, b = _operands(op)
    ddt = "u8" if len(op.name) == 2 else promoted(a.type, b.type)
    if op.name == "div" and len(op.given) > 2 and not op.given.optional(2):
        op.note("its rounding_mode is left out, since a trace omits strings")
    elif op.name == "div" and is_integer(ddt):
        ddt = "f32"
    return op.binary(_BINARY[op.name], a, b, ddt)


@rules.of("add", "sub")
def _add(op: Operator) -> Problem:
    alpha = op.given.value(2, 1)
    alg = "add" if (op.name == "add") == (alpha >= 0) else "sub"
    return op.binary(alg, *_operands(op), scales=(1, abs(alpha)))


@rules.of("lerp")
def _interpolate(op: Operator) -> Problem:
    weight = op.given.value(2)
    alg, sign = "add" if 0 <= weight <= 1 else "sub", -1 if weight > 1 else 1
    scales = abs(1 - weight), abs(weight)
    return op.binary(alg, *_operands(op), scales=scales, post_ops=times(sign))


@rules.of("addcmul", "addcdiv")
def _accumulate(op: Operator) -> Problem:
    term, (a, b), value = op.given.tensor(0), _operands(op, 1), op.given.value(3, 1)
    dims = np.broadcast_shapes(term.dims, a.dims, b.dims)
    if np.broadcast_shapes(a.dims, b.dims) != dims:
        op.note("a factor is whole, where the product is broadcast")
        a = Tensor(dims, a.dtype)
    added = "sum" if term.dims == dims else f"add:{term.type}:{term.mask(len(dims))}"
    post_ops = "+".join(filter(None, (times(-1 if value < 0 else 1), added)))
    return op.binary(op.name[-3:], a, b, scales=(abs(value), 1), post_ops=post_ops)


@rules.of("masked_fill")
def _masked_fill(op: Operator) -> Problem:
    src = op.given.tensor(0)
    op.given.implied(2)
    return op.select(op.given.tensor(1), src, Tensor((), src.dtype))


@rules.of("where")
def _where(op: Operator) -> Problem:
    return op.select(op.given.tensor(0), *_operands(op, 1))


@rules.of(with_backward("_prelu_kernel"))
def _prelu(op: Operator) -> Problem:
    tensors = op.given.tensor(op.first), op.given.tensor(op.first + 1)
    return op.prelu("BWD_DW" if op.first else "FWD_D", *tensors)


@rules.of(_REDUCTIONS)
def _reduction(op: Operator) -> Problem:
    given, src = op.given, op.given.tensor(0)
    # The form without axes has at most a type and an output after src.
    has_axes = len(given) > 2 and not given.optional(2)
    axes = given.sizes(1) if has_axes and given.is_given(1) else []
    given.implied(2)  # keepdim
    usual = "int64" if is_integer(src.type) and op.name in ("sum", "prod") else src.dtype
    return op.reduction(
        _REDUCTIONS[op.name], src, axes, ddt=given.dtype(3 if has_axes else 1, usual)
    )


@rules.of("linalg_vector_norm")
def _norm(op: Operator) -> Problem:
    given, src = op.given, op.given.tensor(0)
    given.implied(3)  # keepdim
    if not 1 <= (p := given.value(1, 2)) < np.inf:
        raise InputError(f"its order is {p:g}")
    axes = given.sizes(2) if given.is_given(2) else []
    return op.reduction("norm_lp_sum", src, axes, p, given.dtype(4, src.dtype))


@rules.of("copy")
def _copy(op: Operator) -> Problem:
    op.given.implied(2)  # non_blocking
    return op.cast(op.given.tensor(1), op.given.tensor(0))


@rules.of("cat")
def _concatenate(op: Operator) -> Problem:
    op.note("its type is taken from the operator before it, since a trace omits that")
    return op.concat(op.given.tensors(0, op.dtype), op.given.whole(1))
