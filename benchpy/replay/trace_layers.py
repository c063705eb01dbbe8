"""PyTorch's products, attention, recurrent layers, pooling and resizing."""

from functools import partial
from math import prod

import numpy as np

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.replay.operands import Quantization, Tensor, Window
from benchpy.replay.trace_rules import Operator, Rules, with_backward

rules = Rules()
DYNAMIC_LAYERS = ("quantized::linear_dynamic", "quantized::linear_relu_dynamic")


@rules.of("mm", "bmm", "mv", "dot", "_int_mm")
def _product(op: Operator) -> Problem:
    return op.matmul(op.given.tensor(0), op.given.tensor(1), ddt=op.given.dtype(2, ""))


@rules.of("addmm", "baddbmm", "addmv", "_addmm_activation")
def _product_with_bias(op: Operator) -> Problem:
    given, activation = op.given, ""
    bias, a, b = map(given.tensor, range(3))
    bias = bias.at_rank(2).transposed() if op.name == "addmv" else bias
    if "activation" in op.name:
        activation = "gelu_erf" if given.value(5, False) else "relu"
    # One form has the result's type before beta and alpha.
    has_type = not activation and given.is_given(5) and not given.optional(5)
    beta, alpha = (given.value(position + has_type, 1) for position in (3, 4))
    return op.gemm(a, b, bias, alpha, beta, activation, given.dtype(3, "") if has_type else "")


@rules.of(DYNAMIC_LAYERS)
def _dynamic_linear(op: Operator) -> list[Problem]:
    src, outputs = op.given.tensor(0), op.given.result_sizes()[-1]
    op.given.implied(2)  # With reduce_range, src takes 7 of its 8 bits.
    op.note("its packed weights are taken to have one scale and a bias")
    src = Tensor((prod(src.dims[:-1]), src.dims[-1]), src.dtype)
    weights = Tensor((src.dims[1], outputs), "s8", is_constant=True)
    bias, activation = Tensor((outputs,), src.dtype), "relu" if "relu" in op.name else ""
    return op.dynamic_matmul(src, weights, Quantization(0), bias, activation)


@rules.of("_weight_int8pack_mm")
def _product_of_int8_weights(op: Operator) -> Problem:
    src, weights, scales = map(op.given.tensor, range(3))
    quantized = {"wei": Quantization(2, scales_type=scales.type)}
    return op.matmul(src, weights.transposed(), quantized=quantized)


@rules.of("quantize_per_tensor")
def _quantize(op: Operator) -> Problem:
    src, given = op.given.tensor(0), op.given
    given.implied(1)
    quantization = Quantization(0, 0 if given.optional(2) or given.value(2, 1) else None)
    return op.reorder(src, src._replace(dtype=given.dtype(3, "u8")), {"dst": quantization})


@rules.of("dequantize")
def _dequantize(op: Operator) -> Problem:
    src = op.given.tensor(0)
    op.note("its tensor is taken to have one scale and one zero point")
    return op.reorder(src, src._replace(dtype="f32"), {"src": Quantization(0, 0)})


@rules.of("convolution", "convolution_backward")
def _convolution(op: Operator) -> list[Problem]:
    given, first = op.given, op.first
    src, weights = given.tensor(first), given.tensor(first + 1)
    strides, padding, dilations = (given.sizes(first + n, len(src.dims) - 2) for n in (3, 4, 5))
    window, outputs = Window(weights.dims[2:], strides, padding, padding, dilations), []
    extra = given.sizes(first + 7, len(strides))
    if given.value(first + 6):
        axes = zip(src.dims[2:], *window, extra, strict=True)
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
    given.implied(3)  # The sizes of the bias.
    for_src, for_weights, for_bias = given.value(10)
    passes = [pass_of("BWD_D", has_bias=False)] if for_src else []
    needs_weights = for_weights or for_bias or not passes
    return passes + ([pass_of("BWD_W", has_bias=for_bias)] if needs_weights else [])


# For each kernel of attention, the arguments after its query, key and value. A dash stands for a
# result of the forward pass, or for a choice of what it saves.
_ATTENTION = {
    "flash_attention_for_cpu": ("dropout causal mask scale", "- - dropout causal mask scale"),
    "flash_attention": ("dropout causal - scale", "- - - - - - dropout causal - - scale"),
    "efficient_attention": ("mask - dropout causal scale", "mask - - - - dropout - causal scale"),
    "cudnn_attention": (
        "mask - dropout causal - scale",
        "- - - - mask - - - - dropout causal scale",
    ),
}


@rules.of(with_backward(*(f"_scaled_dot_product_{each}" for each in _ATTENTION)))
def _attention(op: Operator) -> Problem:
    given, kernel = op.given, op.name.removeprefix("_scaled_dot_product_")
    names = _ATTENTION[kernel.removesuffix("_backward")][op.first].split()
    at = {name: position for position, name in enumerate(names, op.first + 3)}
    given.implied(*(position for position, x in enumerate(names, op.first + 3) if x == "-"))
    query, key, value = (given.tensor(op.first + n) for n in range(3))
    given.usual(at["dropout"], "dropout_p", 0)
    given.usual(at["scale"], "the scale", query.dims[-1] ** -0.5)
    mask = given.optional(at["mask"]) if "mask" in at else None
    # CUDA's flash attention lets the last query see every key.
    corner = "bottom_right" if kernel.removesuffix("_backward") == "flash_attention" else "top_left"
    causal = corner if given.value(at["causal"], False) else ""
    return op.sdpa("BWD_D" if op.first else "FWD_I", query, key, value, mask, causal)


_CELLS = {"lstm": "VANILLA_LSTM", "gru": "LBR_GRU", "rnn_tanh": "VANILLA_RNN"}


@rules.of(_CELLS)
def _recurrent(op: Operator) -> Problem:
    given = op.given
    if len(given.tensor(0).dims) != 3:
        raise InputError("its sequences are packed")
    src = given.tensor(0).permuted([1, 0, 2] if given.value(8) else [0, 1, 2])
    states = given.tensors(1, src.dtype) if op.name == "lstm" else [given.tensor(1)]
    given.implied(2)  # The weights.
    given.usual(3, "has_biases", 1)
    layers, direction = given.whole(4), "concat" if given.value(7) else ""
    if given.value(6) and layers > 1:
        given.usual(5, "dropout", 0)
    given.implied(5)
    outputs, hidden = states[0].dims[-1], states[-1].dims[-1]
    return op.rnn(_CELLS[op.name], src, hidden, layers, direction, outputs=outputs)


@rules.of(
    with_backward(*(f"max_pool{n}d_with_indices" for n in (2, 3)), "avg_pool2d", "avg_pool3d")
)
def _pool(op: Operator) -> Problem:
    given, first, rank = op.given, op.first, int(op.name[8])
    kernel, is_max = given.sizes(first + 1, rank), op.name.startswith("max")
    strides, padding = given.sizes(first + 2, rank, kernel), given.sizes(first + 3, rank, [0])
    dilations = given.sizes(first + 4, rank, [1]) if is_max else [1] * rank
    alg = "max" if is_max else "avg_p" if given.value(first + 5) else "avg_np"
    if is_max:
        given.implied(first + 6)  # The indices.
    else:
        given.usual(first + 6, "divisor_override", prod(kernel))
        alg = "avg_p" if given.is_given(first + 6) else alg
    window, src = Window(kernel, strides, padding, padding, dilations), given.tensor(first)
    outputs = window.outputs(src.dims[-rank:], given.value(first + 4 + is_max))
    return op.pool(op.direction, alg, src, window, outputs)


@rules.of(
    with_backward(*(f"{x}_pool{n}d" for x in ("_adaptive_avg", "adaptive_max") for n in (2, 3)))
)
def _adaptive_pool(op: Operator) -> Problem:
    alg, rank = "max" if "max" in op.name else "avg_np", 3 if "3d" in op.name else 2
    op.given.implied(2)  # The indices.
    outputs = op.given.tensor(0).dims[-rank:] if op.first else op.given.sizes(1, rank)
    return op.adaptive_pool(op.direction, alg, op.given.tensor(op.first), outputs)


_NEAREST = [f"{x}{n}d" for x in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)]


@rules.of(
    with_backward(*_NEAREST, "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")
)
def _resize(op: Operator) -> Problem:
    given, is_linear, src = op.given, "linear" in op.name, op.given.tensor(0)
    outputs = given.sizes(1)
    if op.first:
        src = Tensor(tuple(given.sizes(2)), src.dtype).laid_out_like(src)
    aligns_corners = is_linear and given.value(2 + op.first)
    positions = []
    for axis, (size, count) in enumerate(zip(src.dims[2:], outputs, strict=True)):
        scale, steps = given.value(2 + op.first + is_linear + axis, count / size), np.arange(count)
        if aligns_corners:
            positions.append(steps * (size - 1) / max(1, count - 1))
        elif is_linear:
            positions.append((steps + 0.5) / scale - 0.5)
        else:
            positions.append(np.floor((steps + 0.5 * ("exact" in op.name)) / scale))
    return op.resampling(op.direction, "linear" if is_linear else "nearest", src, positions)
