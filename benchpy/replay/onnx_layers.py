"""ONNX's products, attention, recurrent layers, pooling and resizing."""

from collections.abc import Mapping
from math import prod

import numpy as np

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.replay.onnx_node import FORWARD, Node, Rule
from benchpy.replay.operands import Quantization, Sizes, Tensor, Window
from benchpy.tensors.dtypes import Array

# Each one's algorithm, and the activations that it has.
_CELLS = {
    "LSTM": ("VANILLA_LSTM", ["Sigmoid", "Tanh", "Tanh"]),
    "GRU": ("VANILLA_GRU", ["Sigmoid", "Tanh"]),
    "RNN": ("VANILLA_RNN", ["Tanh"]),
}
_DIRECTIONS = {"forward": "", "reverse": "right2left", "bidirectional": "concat"}


def _matmul(node: Node) -> Problem:
    a, b = node.input(0), node.input(1)
    a = a.transposed() if node.attribute("transA") else a
    b = b.transposed() if node.attribute("transB") else b
    return node.gemm(a, b, node.optional(2), node.attribute("alpha", 1), node.attribute("beta", 1))


def _window(node: Node, kernel: Sizes, inputs: Sizes, outputs: Sizes) -> Window:
    """The windows slide over `inputs`. The padding is as the node asks, without what it rounds."""
    ones, rank = [1] * len(kernel), len(kernel)
    strides, dilations = node.attribute("strides", ones), node.attribute("dilations", ones)
    axes = zip(inputs, outputs, kernel, strides, dilations, strict=True)
    totals = [(o - 1) * s + (k - 1) * d + 1 - i for i, o, k, s, d in axes]
    pads, mode = node.attribute("pads", [0] * 2 * rank), node.attribute("auto_pad", "")
    has_shape = bool(node.attribute("output_shape"))
    if mode.startswith("SAME") or has_shape:
        extra = node.attribute("output_padding", [0] * rank)
        totals = [max(0, total + more) for total, more in zip(totals, extra, strict=True)]
        pads = [(total + (mode != "SAME_UPPER")) // 2 for total in totals]
        pads += [total - left for total, left in zip(totals, pads, strict=True)]
    node.implied("ceil_mode", "output_padding", "kernel_shape")  # They show in the sizes.
    return Window(kernel, strides, pads[:rank], pads[rank:], dilations)


def convolution(
    node: Node, weights: Tensor, has_bias: bool, quantized: Mapping[str, Quantization] = {}
) -> Problem:
    src, dst, is_transposed = node.input(), node.output(), node.kind == "ConvTranspose"
    sizes = (dst, src) if is_transposed else (src, dst)
    window = _window(node, weights.dims[2:], *(each.dims[2:] for each in sizes))
    common = (src, weights, window, node.attribute("group", 1), has_bias)
    return node.conv(FORWARD, *common, dst.dims[2:] if is_transposed else (), dst.type, quantized)


def _pool(node: Node) -> Problem:
    src, outputs = node.input(), node.output().dims[2:]
    alg = "avg_p" if node.attribute("count_include_pad") else "avg_np"
    window = _window(node, node.attribute("kernel_shape", src.dims[2:]), src.dims[2:], outputs)
    if alg == "avg_p" and list(outputs) != window.outputs(src.dims[2:]):
        node.note("its last windows overhang, and runtimes differ in what they count there")
    return node.pool(FORWARD, "max" if "Max" in node.kind else alg, src, window, outputs)


def _resize(node: Node) -> Problem:
    src, dst = node.input(), node.output()
    mode, rank = node.attribute("mode", "nearest").removeprefix("bi"), len(src.dims)
    if mode == "cubic" or src.dims[:2] != dst.dims[:2]:
        raise InputError("it is cubic, or resizes more than the spatial axes")
    is_old = node.kind == "Upsample" or node.opset < 11
    scales = np.divide(dst.dims, src.dims)
    if given := node.setting("scales", 1 if is_old else 2, []):
        scales[node.attribute("axes", list(range(rank)))] = given
    node.implied("axes", "cubic_coeff_a", inputs=(1, 3))  # The region counts in one mode only.
    if mode == "linear" and scales.min() >= 1:
        node.implied("antialias")  # It acts only where an axis shrinks.
    rounding = "floor" if is_old else node.attribute("nearest_mode", "round_prefer_floor")
    how = "asymmetric" if is_old else node.attribute("coordinate_transformation_mode", "half_pixel")
    if how == "tf_crop_and_resize":
        node.note("its cropping is left out")
    positions = [_positions(how, *each) for each in zip(src.dims, dst.dims, scales, strict=True)]
    if mode == "nearest":
        shifts = {"floor": 0, "ceil": 1 - 1e-9, "round_prefer_ceil": 0.5}
        positions = [np.floor(each + shifts.get(rounding, 0.5 - 1e-9)) for each in positions]
    return node.resampling(FORWARD, mode, src, positions[2:])


def _positions(mode: str, size: int, count: int, scale: float) -> Array:
    """Where among the inputs each output lies."""
    steps = np.arange(count)
    if mode == "asymmetric":
        return steps / scale
    if mode == "align_corners":
        return steps * (size - 1) / max(1, scale * size - 1)
    if mode == "pytorch_half_pixel" and count == 1:
        return np.zeros(1)
    offset = size / 2 * (1 - count / scale / size) if mode == "half_pixel_symmetric" else 0
    return offset + (steps + 0.5) / scale - 0.5 * (mode != "tf_half_pixel_for_nn")


def _by_heads(tensor: Tensor, heads: int) -> Tensor:
    """For a tensor whose heads lie side by side in its last dimension."""
    if len(tensor.dims) != 3:
        return tensor
    batch, length, width = tensor.dims
    return Tensor((batch, length, heads, width // heads), tensor.dtype).permuted([0, 2, 1, 3])


def _after_cache(node: Node, new: Tensor, position: int) -> tuple[Tensor, list[Problem]]:
    """All keys or values, and the problem that appends the new ones to those of the cache."""
    if not (past := node.optional(position)) or not prod(past.dims):
        return new, []
    batch, heads, length, width = new.dims
    whole = Tensor((batch, heads, past.dims[2] + length, width), new.dtype)
    return whole, [node.concat([past, new], 2)]


def _attention(node: Node) -> list[Problem]:
    query = _by_heads(node.input(0), node.attribute("q_num_heads"))
    key, value = (_by_heads(node.input(n), node.attribute("kv_num_heads")) for n in (1, 2))
    new_keys = key.dims[2]
    (key, first), (value, second) = _after_cache(node, key, 4), _after_cache(node, value, 5)
    node.implied(outputs=(1, 2))  # The longer cache.
    node.usual("scale", query.dims[-1] ** -0.5)
    causal = "top_left" if node.attribute("is_causal") else ""
    if node.has_input(6):
        if (lengths := node.constant(6)) is None or (lengths != key.dims[2]).any():
            node.note("every key counts, whatever nonpad_kv_seqlen says")
        causal = causal and "bottom_right"
    elif causal and key.dims[2] > new_keys:
        causal = "bottom_right"
        if new_keys != query.dims[2]:
            node.note("the last query sees every key")
    mask = node.optional(3)
    if mask and mask.dims[-1] != key.dims[2]:
        node.note("its mask covers every key")
    return [*first, *second, node.sdpa(FORWARD, query, key, value, mask, causal)]


def _runtimes_attention(node: Node) -> list[Problem]:
    """ONNX Runtime's own operators, which may have their three inputs in one tensor."""
    heads, is_grouped = node.attribute("num_heads"), "Group" in node.kind
    key_heads, query = node.attribute("kv_num_heads", heads), node.input(0)
    if node.has_input(1):
        key, value = (_by_heads(node.input(n), key_heads) for n in (1, 2))
    else:
        batch, length, width = query.dims
        depth = width // (heads + 2 * key_heads)
        query = Tensor((batch, length, heads * depth), query.dtype)
        key = value = _by_heads(Tensor((batch, length, key_heads * depth), query.dtype), key_heads)
    query, past = _by_heads(query, heads), 3 if is_grouped else 6
    (key, first), (value, second) = (
        _after_cache(node, key, past),
        _after_cache(node, value, past + 1),
    )
    node.implied(outputs=(1, 2))
    if node.attribute("scale", 0):
        node.usual("scale", query.dims[-1] ** -0.5)
    causal = "bottom_right" if is_grouped or node.attribute("unidirectional") else ""
    mask = None if is_grouped else node.optional(5)
    return [*first, *second, node.sdpa(FORWARD, query, key, value, mask, causal)]


def _recurrent(node: Node) -> Problem:
    (alg, usual), direction = _CELLS[node.kind], _DIRECTIONS[node.attribute("direction", "forward")]
    alg = "LBR_GRU" if node.attribute("linear_before_reset") else alg
    src = node.input().permuted([1, 0, 2] if node.attribute("layout") else [0, 1, 2])
    # The problem has weights, a bias, and first and last states, even where the node's are zero.
    node.implied("hidden_size", inputs=(1, 3, 5, 6), outputs=(1, 2))
    functions, activation = node.attribute("activations", usual), "TANH"
    if node.kind == "RNN" and set(functions) in ({"Sigmoid"}, {"Relu"}):
        activation = "LOGISTIC" if "Sigmoid" in functions else "RELU"
        node.notes += ["its relu has a slope below 0"] * (activation == "RELU")
    elif functions not in (usual, usual * 2):
        node.note(f"its activations are {', '.join(usual)}, not {', '.join(functions)}")
    hidden, has_peephole = node.input(2).dims[-1], bool(node.optional(7))
    return node.rnn(alg, src, hidden, 1, direction, activation, has_peephole)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("MatMul", "Gemm", "com.microsoft.FusedMatMul"), _matmul),
    **dict.fromkeys(
        ("Conv", "ConvTranspose"),
        lambda node: convolution(node, node.input(1), bool(node.optional(2))),
    ),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), _pool),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(_CELLS, _recurrent),
    "Attention": _attention,
    "com.microsoft.GroupQueryAttention": _runtimes_attention,
    "com.microsoft.MultiHeadAttention": _runtimes_attention,
}
