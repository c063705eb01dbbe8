"""The quantized operators of ONNX and of ONNX Runtime."""

from math import prod

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.replay.onnx_layers import convolution
from benchpy.replay.onnx_node import Node, Rule
from benchpy.replay.operands import Quantization, Tensor
from benchpy.tensors.dtypes import is_integer


def _mask(node: Node, position: int | None, rank: int, axis: int) -> int | None:
    """Along which dimensions some scales or zero points vary. A vector of them is along `axis`."""
    if position is None or not (values := node.optional(position)):
        return None
    is_vector = len(values.dims) == 1 and values.dims[0] > 1
    return 1 << axis % rank if is_vector else values.mask(rank)


def _quantization(
    node: Node, scales: int | None, zero_points: int, rank: int, axis: int
) -> Quantization:
    """From the inputs at these positions. Zero points that are known to be 0 count as none."""
    known = node.constant(zero_points)
    is_zero = known is not None and not known.astype(float).any()
    return Quantization(
        _mask(node, scales, rank, axis),
        None if is_zero else _mask(node, zero_points, rank, axis),
        "f32" if scales is None else node.input(scales).type,
    )


def _conversion(node: Node) -> Problem:
    src, dst, quantizes = node.input(), node.output(), "Dequantize" not in node.kind
    node.implied("output_dtype")
    found = _quantization(node, 1, 2, max(1, len(src.dims)), node.attribute("axis", 1))
    if node.attribute("block_size"):
        node.note("its blocks have one scale for the whole tensor")
        found = found._replace(scales=0, zero_points=found.zero_points and 0)
    if not is_integer((dst if quantizes else src).type) and found.zero_points is not None:
        node.note("the zero point of a float is left out")
        found = found._replace(zero_points=None)
    if quantizes and not is_integer(dst.type):
        node.note("a value out of range may not saturate")
    if quantizes and src.type != "f32":
        node.note("it divides in f32")
    return node.reorder(src, dst, {"dst" if quantizes else "src": found})


def _dynamic_quantization(node: Node) -> list[Problem]:
    node.implied(outputs=(1, 2))
    return node.dynamic_quantization(node.input())


def _factors(
    node: Node, a: tuple[int, int | None, int], b: tuple[int, int | None, int]
) -> tuple[Tensor, Tensor, dict[str, Quantization]]:
    """Each has the positions of its values, its scales and its zero points."""
    src, weights = node.input(a[0]), node.input(b[0])
    rank = max(2, len(src.dims), len(weights.dims))
    found = {
        "src": _quantization(node, *a[1:], rank, -2),
        "wei": _quantization(node, *b[1:], rank, -1),
    }
    return src, weights, found


def _integer_matmul(node: Node) -> Problem:
    src, weights, quantized = _factors(node, (0, None, 2), (1, None, 3))
    return node.matmul(src, weights, quantized=quantized)


def _integer_matmul_to_float(node: Node) -> Problem:
    src, weights, quantized = _factors(node, (0, 2, 4), (1, 3, 5))
    return node.matmul(src, weights, node.optional(6), ddt=node.output().type, quantized=quantized)


def _linear_matmul(node: Node) -> Problem:
    (src, weights, quantized), dst = _factors(node, (0, 1, 2), (3, 4, 5)), node.output()
    quantized["dst"] = _quantization(node, 6, 7, max(2, len(dst.dims)), -2)
    return node.matmul(src, weights, ddt=dst.type, quantized=quantized)


def _dynamic_matmul(node: Node) -> list[Problem]:
    src, weights = node.input(0), node.input(1)
    found = _quantization(node, 2, 3, max(2, len(src.dims), len(weights.dims)), -1)
    return node.dynamic_matmul(src, weights, found, node.optional(4))


def _matmul_of_few_bits(node: Node) -> Problem:
    """Blocks along K share a scale and a zero point. By default that is the middle of the range."""
    src, bits, block = node.input(0), node.attribute("bits", 4), node.attribute("block_size")
    depth, columns = node.attribute("K"), node.attribute("N")
    if bits not in (4, 8) or depth % block:
        raise InputError("it has neither 4 nor 8 bits, or its last block is not whole")
    # accuracy_level only allows a kernel less precision.
    node.implied("accuracy_level", inputs=(1,))
    zero_points, mask = node.optional(3), 3 << max(2, len(src.dims)) - 2
    if zero_points and not is_integer(zero_points.type):
        node.note("its zero points are whole numbers")
    dtype = f"{'u' if zero_points else 's'}{bits}"
    found = Quantization(
        mask, mask if zero_points else None, node.input(2).type, dtype, f"{block}x1"
    )
    weights = Tensor((depth, columns), dtype, is_constant=True)
    return node.matmul(src, weights, node.optional(5), quantized={"wei": found})


def _integer_conv(node: Node) -> Problem:
    is_linear = node.kind == "QLinearConv"
    places: dict[str, tuple[int | None, int]] = (
        {"src": (1, 2), "wei": (4, 5), "dst": (6, 7)}
        if is_linear
        else {"src": (None, 2), "wei": (None, 3)}
    )
    weights = node.input(3 if is_linear else 1)
    found = {
        name: _quantization(node, *each, 2, int(name != "wei")) for name, each in places.items()
    }
    if node.attribute("group", 1) > 1:  # The weights then have a dimension of groups too.
        wei = found["wei"]
        found["wei"] = wei._replace(scales=wei.scales and 3, zero_points=wei.zero_points and 3)
    bias = node.optional(8) if is_linear else None
    if bias and prod(bias.dims):
        node.note("its bias is a float that is added after the scales")
    return convolution(node, weights, bool(bias), found)


RULES: dict[str, Rule] = {
    **{
        f"{domain}{name}": _conversion
        for domain in ("", "com.microsoft.")
        for name in ("QuantizeLinear", "DequantizeLinear")
    },
    "DynamicQuantizeLinear": _dynamic_quantization,
    "MatMulInteger": _integer_matmul,
    "QLinearMatMul": _linear_matmul,
    "ConvInteger": _integer_conv,
    "QLinearConv": _integer_conv,
    "com.microsoft.MatMulIntegerToFloat": _integer_matmul_to_float,
    "com.microsoft.DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft.MatMulNBits": _matmul_of_few_bits,
}
