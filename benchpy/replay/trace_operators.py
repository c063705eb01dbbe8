"""Translates PyTorch's operators into problems.

These are the operators that do the work, such as addmm. Those above them, such as linear, only pass
it on. The positions of the arguments are those of each operator's schema in `torch.ops.aten`.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.grammar.values import show_real
from benchpy.replay.operands import Tensor, Window
from benchpy.replay.operations import Builder
from benchpy.replay.trace_arguments import Arguments

Rule = Callable[["Operator"], Problem | list[Problem]]
_RULES: dict[str, Rule] = {}

_LARGEST = 3.4e38
# Each function's algorithm, alpha and beta. A string is the position of an argument after src.
_FUNCTIONS: dict[str, tuple[str, float | str, float | str]] = {
    **{
        name: (name, 0, 0)
        for name in ("relu", "tanh", "exp", "log", "sqrt", "abs", "mish", "round")
    },
    "gelu": ("gelu_erf", 0, 0),
    "silu": ("swish", 1, 0),
    "sigmoid": ("logistic", 0, 0),
    "neg": ("linear", -1, 0),
    "rsqrt": ("pow", 1, -0.5),
    "reciprocal": ("pow", 1, -1),
    "hardswish": ("hardswish", 1 / 6, 0.5),
    "hardsigmoid": ("hardsigmoid", 1 / 6, 0.5),
    "leaky_relu": ("relu", "1", 0),
    "elu": ("elu", "1", 0),
    "softplus": ("soft_relu", "1", 0),
    "hardtanh": ("clip", "1", "2"),
    "threshold": ("relu", 0, 0),
}
# The backward passes of these read the result.
_FROM_DST = ("tanh", "sigmoid")
_BINARY = {name: name for name in ("mul", "div", "eq", "ne", "lt", "le", "gt", "ge")}
_BINARY |= {"maximum": "max", "minimum": "min"}
_REDUCTIONS = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min", "prod": "mul"}


class Operator(Builder):
    """One call. `dtype` is the type of the trace's floats so far, for lists of tensors."""

    def __init__(self, name: str, arguments: Arguments, dtype: str) -> None:
        super().__init__()
        # An operator in place does the same work.
        self.name, self.given, self.dtype = _plain_name(name), arguments, dtype

    def problems(self) -> list[Problem]:
        try:
            found = _RULES[self.name](self)
        except InputError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError):
            raise InputError("its arguments are not the usual ones") from None
        return found if isinstance(found, list) else [found]

    def flags(self, **positions: int) -> str:
        """The letters whose tensors are given."""
        return "".join(letter for letter, at in positions.items() if self.given.optional(at))

    def assumed_eps(self) -> float:
        self.assumptions.append("an eps of 1e-5 where a norm's arguments lack it")
        return 1e-5


def has_rule(name: str) -> bool:
    return name.startswith("aten::") and _plain_name(name) in _RULES


def _plain_name(name: str) -> str:
    return name.removeprefix("aten::").removesuffix("_")


def _rule(*names: str | Iterable[str]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        for each in names:
            _RULES.update(dict.fromkeys([each] if isinstance(each, str) else each, rule))
        return rule

    return register


def _with_backward(*names: str) -> list[str]:
    return [*names, *(f"{each}_backward" for each in names)]


# Products.


@_rule("mm", "bmm", "mv", "dot", "_int_mm")
def _product(op: Operator) -> Problem:
    return op.matmul(op.given.tensor(0), op.given.tensor(1))


@_rule("addmm", "baddbmm", "addmv", "_addmm_activation")
def _product_with_bias(op: Operator) -> Problem:
    bias, a, b = map(op.given.tensor, range(3))
    bias = bias.at_rank(2).transposed() if op.name == "addmv" else bias
    activation = ("gelu_erf" if op.given.value(5) else "relu") if "activation" in op.name else ""
    return op.matmul(a, b, bias if op.given.value(3, 1) else None, activation)


@_rule("convolution", "convolution_backward")
def _convolution(op: Operator) -> list[Problem]:
    given, first = op.given, int(op.name.endswith("backward"))
    src, weights = given.tensor(first), given.tensor(first + 1)
    strides, padding, dilations = (given.sizes(first + n, len(src.dims) - 2) for n in (3, 4, 5))
    window, outputs = Window(weights.dims[2:], strides, padding, padding, dilations), []
    if given.value(first + 6):
        axes = zip(src.dims[2:], *window, given.sizes(first + 7, len(strides)), strict=True)
        outputs = [(i - 1) * s - 2 * p + (k - 1) * d + 1 + more for i, k, s, p, _, d, more in axes]
    pass_of = partial(
        op.conv,
        src=src,
        weights=weights,
        window=window,
        groups=given.whole(first + 8),
        deconv_outputs=outputs,
    )
    if not first:
        return [pass_of("FWD_D", has_bias=bool(given.optional(2)))]
    for_src, for_weights, for_bias = given.value(10)
    passes = [pass_of("BWD_D", has_bias=False)] if for_src else []
    return passes + ([pass_of("BWD_W", has_bias=for_bias)] if for_weights or not passes else [])


# For each kernel of attention, the positions of its mask and of is_causal: forward, and backward.
_ATTENTION = {
    "_scaled_dot_product_flash_attention_for_cpu": ((5, 4), (8, 7)),
    "_scaled_dot_product_flash_attention": ((None, 4), (None, 11)),
    "_scaled_dot_product_efficient_attention": ((3, 6), (4, 11)),
    "_scaled_dot_product_cudnn_attention": ((3, 6), (8, 14)),
}


@_rule(_with_backward(*_ATTENTION))
def _attention(op: Operator) -> Problem:
    first = int(op.name.endswith("_backward"))
    mask_at, causal_at = _ATTENTION[op.name.removesuffix("_backward")][first]
    query, key, value = (op.given.tensor(first + n) for n in range(3))
    mask = None if mask_at is None else op.given.optional(mask_at)
    return op.sdpa(
        "BWD_D" if first else "FWD_I", query, key, value, mask, op.given.value(causal_at)
    )


@_rule("lstm", "gru", "rnn_tanh")
def _recurrent(op: Operator) -> Problem:
    given, cells = op.given, {"lstm": "VANILLA_LSTM", "gru": "LBR_GRU", "rnn_tanh": "VANILLA_RNN"}
    src = given.tensor(0).permuted([1, 0, 2] if given.value(8) else [0, 1, 2])
    state = given.tensors(1, src.dtype)[-1] if op.name == "lstm" else given.tensor(1)
    return op.rnn(cells[op.name], src, state.dims[-1], given.whole(4), given.value(7))


# Pooling and resizing.


@_rule(_with_backward(*(f"max_pool{n}d_with_indices" for n in (2, 3)), "avg_pool2d", "avg_pool3d"))
def _pool(op: Operator) -> Problem:
    given, first, rank = op.given, int(op.name.endswith("backward")), int(op.name[8])
    kernel, is_max = given.sizes(first + 1, rank), op.name.startswith("max")
    strides, padding = given.sizes(first + 2, rank, kernel), given.sizes(first + 3, rank, [0])
    dilations = given.sizes(first + 4, rank, [1]) if is_max else [1] * rank
    alg = "max" if is_max else "avg_p" if given.value(first + 5) else "avg_np"
    window = Window(kernel, strides, padding, padding, dilations)
    rounds_up = given.value(first + 4 + is_max)
    return op.pool("BWD_D" if first else "FWD_D", alg, given.tensor(first), window, rounds_up)


@_rule(
    _with_backward(
        *(f"{kind}_pool{n}d" for kind in ("_adaptive_avg", "adaptive_max") for n in (2, 3))
    )
)
def _adaptive_pool(op: Operator) -> Problem:
    alg, rank = "max" if "max" in op.name else "avg_np", 3 if "3d" in op.name else 2
    if op.name.endswith("backward"):
        return op.adaptive_pool("BWD_D", alg, op.given.tensor(1), op.given.tensor(0).dims[-rank:])
    return op.adaptive_pool("FWD_D", alg, op.given.tensor(0), op.given.sizes(1, rank))


_NEAREST = [
    f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)
]


@_rule(
    _with_backward(*_NEAREST, "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
)
def _resize(op: Operator) -> Problem:
    alg, data, outputs = (
        "linear" if "linear" in op.name else "nearest",
        op.given.tensor(0),
        op.given.value(1),
    )
    is_backward = op.name.endswith("backward")
    if op.name.startswith("upsample_nearest") or (
        alg == "linear" and op.given.value(2 + is_backward)
    ):
        op.assumptions.append("oneDNN's positions for a resizing, which may differ by a pixel")
    if is_backward:
        src = Tensor(tuple(op.given.value(2)), data.dtype).laid_out_like(data)
        return op.resampling("BWD_D", alg, src, outputs)
    return op.resampling("FWD_D", alg, data, outputs)


# Normalizations.


@_rule("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "_native_batch_norm_legit")
def _batch_norm(op: Operator) -> Problem:
    trains = op.given.value(5)
    flags = op.flags(C=1, H=2) + ("" if trains else "G")
    return op.bnorm("FWD_D" if trains else "FWD_I", op.given.tensor(0), flags, op.given.value(7))


@_rule("_native_batch_norm_legit_no_training")
def _batch_norm_for_inference(op: Operator) -> Problem:
    return op.bnorm("FWD_I", op.given.tensor(0), op.flags(C=1, H=2) + "G", op.given.value(6))


@_rule("native_batch_norm_backward")
def _batch_norm_backward(op: Operator) -> Problem:
    _, for_scale, for_shift = op.given.value(9)
    flags = op.flags(C=2) + "H" * for_shift + ("" if op.given.value(7) else "G")
    return op.bnorm(
        "BWD_DW" if for_scale else "BWD_D", op.given.tensor(1), flags, op.given.value(8)
    )


@_rule("cudnn_batch_norm_backward", "miopen_batch_norm_backward")
def _library_batch_norm_backward(op: Operator) -> Problem:
    return op.bnorm("BWD_DW", op.given.tensor(0), "CH", op.given.value(7))


@_rule("native_layer_norm")
def _layer_norm(op: Operator) -> Problem:
    given = op.given
    axes, flags = len(given.value(1)), op.flags(C=2, H=3)
    return op.lnorm("FWD_D", given.tensor(0), axes, given.optional(2), flags, given.value(4))


@_rule("native_layer_norm_backward")
def _layer_norm_backward(op: Operator) -> Problem:
    given, direction = op.given, "BWD_DW" if any(op.given.value(7)[1:]) else "BWD_D"
    axes, flags = len(given.value(2)), op.flags(C=5, H=6)
    return op.lnorm(direction, given.tensor(1), axes, given.optional(5), flags, op.assumed_eps())


@_rule("rms_norm", "_fused_rms_norm")
def _rms_norm(op: Operator) -> Problem:
    given, eps = op.given, op.given.value(3, 0) or op.assumed_eps()
    axes, flags = len(given.value(1)), op.flags(C=2) + "M"
    return op.lnorm("FWD_D", given.tensor(0), axes, given.optional(2), flags, eps)


@_rule("_fused_rms_norm_backward")
def _rms_norm_backward(op: Operator) -> Problem:
    given, direction = op.given, "BWD_DW" if op.given.value(5)[1] else "BWD_D"
    axes, flags = len(given.value(2)), op.flags(C=4) + "M"
    return op.lnorm(direction, given.tensor(1), axes, given.optional(4), flags, op.assumed_eps())


@_rule("native_group_norm")
def _group_norm(op: Operator) -> Problem:
    given = op.given
    return op.gnorm("FWD_D", given.tensor(0), given.whole(6), op.flags(C=1, H=2), given.value(7))


@_rule("native_group_norm_backward")
def _group_norm_backward(op: Operator) -> Problem:
    _, for_scale, for_shift = op.given.value(9)
    direction, flags = "BWD_DW" if for_scale else "BWD_D", op.flags(C=4) + "H" * for_shift
    return op.gnorm(direction, op.given.tensor(1), op.given.whole(8), flags, op.assumed_eps())


@_rule(
    "_softmax",
    "_log_softmax",
    "_safe_softmax",
    "_softmax_backward_data",
    "_log_softmax_backward_data",
)
def _softmax(op: Operator) -> Problem:
    first = int("backward" in op.name)
    alg = {"_log": "LOGSOFTMAX", "_saf": "SOFTMAX_INF_AS_ZERO"}.get(op.name[:4], "SOFTMAX")
    return op.softmax(
        "BWD_D" if first else "FWD_D", alg, op.given.tensor(first), op.given.whole(first + 1)
    )


# Element-wise operators.


@_rule(_with_backward(*_FUNCTIONS))
def _function(op: Operator) -> Problem:
    name, first = op.name.removesuffix("_backward"), int(op.name.endswith("_backward"))
    alg, *parameters = _FUNCTIONS[name]
    if name == "gelu":
        op.assumptions.append("the exact form of gelu, since a trace omits strings")
    if name == "elu" and first:  # Only this one has its parameter before its data.
        return op.eltwise("BWD_D", op.given.tensor(0), alg, op.given.value(1))
    alpha, beta = (op.given.value(first + int(x)) if isinstance(x, str) else x for x in parameters)
    alg += "_dst" if first and name in _FROM_DST else ""
    return op.eltwise("BWD_D" if first else "FWD_D", op.given.tensor(first), alg, alpha, beta)


@_rule("clamp", "clamp_min", "clamp_max")
def _clamp(op: Operator) -> Problem:
    src, given = op.given.tensor(0), op.given
    if given.optional(1) or given.optional(2):
        raise InputError("its limits are tensors")
    low = -_LARGEST if op.name == "clamp_max" else max(given.value(1, -_LARGEST), -_LARGEST)
    high = min(given.value(1 if op.name == "clamp_max" else 2, _LARGEST), _LARGEST)
    if (low, high) == (0, _LARGEST):
        return op.eltwise("FWD_D", src, "relu")
    return op.eltwise("FWD_D", src, "clip", low, high)


@_rule("pow")
def _power(op: Operator) -> Problem:
    src, exponent = op.given.tensor(0), op.given.value(1)
    return op.eltwise("FWD_D", src, *(("square",) if exponent == 2 else ("pow", 1, exponent)))


def _operands(op: Operator, first: int = 0) -> tuple[Tensor, Tensor]:
    a, b = op.given.tensor(first), op.given.optional(first + 1)
    if b and b.dims and not a.dims:
        return Tensor((), b.dtype), b
    return a, op.given.operand(first + 1, a)


def _scales(**factors: float) -> str:
    """A scale has no sign, which makes no difference to the work."""
    return "+".join(f"{n}:common:{show_real(abs(x))}" for n, x in factors.items() if abs(x) != 1)


@_rule(_BINARY)
def _binary(op: Operator) -> Problem:
    is_comparison = len(op.name) == 2
    return op.binary(_BINARY[op.name], *_operands(op), "u8" if is_comparison else "")


@_rule("add", "sub")
def _add(op: Operator) -> Problem:
    alpha = op.given.value(2, 1) if op.given.values else 1
    alg = "add" if (op.name == "add") == (alpha >= 0) else "sub"
    return op.binary(alg, *_operands(op), scales=_scales(src1=alpha))


@_rule("lerp")
def _interpolate(op: Operator) -> Problem:
    weight = op.given.value(2)
    return op.binary("add", *_operands(op), scales=_scales(src=1 - weight, src1=weight))


@_rule("addcmul", "addcdiv")
def _accumulate(op: Operator) -> Problem:
    scales = _scales(src=op.given.value(3, 1))
    return op.binary(op.name[-3:], *_operands(op, 1), scales=scales, post_ops="sum")


@_rule("masked_fill")
def _masked_fill(op: Operator) -> Problem:
    src = op.given.tensor(0)
    if op.given.tensor(1).dims != src.dims:
        op.assumptions.append("a whole condition and first operand where those broadcast")
    return op.binary("select", src, Tensor((), src.dtype))


@_rule("where")
def _where(op: Operator) -> Problem:
    condition, first = op.given.tensor(0), op.given.tensor(1)
    if first.dims != condition.dims:
        op.assumptions.append("a whole condition and first operand where those broadcast")
        first = Tensor(np.broadcast_shapes(condition.dims, first.dims), first.dtype)
    return op.binary("select", first, op.given.operand(2, first))


@_rule(_with_backward("_prelu_kernel"))
def _prelu(op: Operator) -> Problem:
    first = int(op.name.endswith("backward"))
    return op.prelu(
        "BWD_DW" if first else "FWD_D", op.given.tensor(first), op.given.tensor(first + 1)
    )


# Reductions and copies.


@_rule(_REDUCTIONS)
def _reduction(op: Operator) -> Problem:
    # The form without axes has at most a type and an output after src.
    axes = op.given.sizes(1, 1, []) if len(op.given.types) > 2 and op.given.types[1] else []
    return op.reduction(_REDUCTIONS[op.name], op.given.tensor(0), axes)


@_rule("linalg_vector_norm")
def _norm(op: Operator) -> Problem:
    return op.reduction("norm_lp_sum", op.given.tensor(0), op.given.value(2, []), op.given.value(1))


@_rule("copy")
def _copy(op: Operator) -> Problem:
    return op.reorder(op.given.tensor(1), op.given.tensor(0))


@_rule("cat")
def _concatenate(op: Operator) -> Problem:
    op.assumptions.append("the type of the operator before it for a concatenation")
    return op.concat(op.given.tensors(0, op.dtype), op.given.whole(1))
