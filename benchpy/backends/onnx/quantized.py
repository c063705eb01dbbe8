"""Matrix products of integers, and of floats by quantized weights, for ONNX Runtime."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from benchpy.backends.onnx import functions
from benchpy.backends.onnx.graph import Graph, require
from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.matmul import Matmul
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import packing
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_signed, largest_finite, lowest, numpy_type

_BYTES = ("s8", "u8")
_SMALLEST_BLOCK = 16


def graph_of(problem: Matmul, inputs: Tensors) -> Graph:
    graph = Graph(problem, inputs, has_any_types=True)
    steps, dtype = epilogue_steps(problem), problem.dt[2]
    require(
        all(graph.specs[step.operand].dtype == "f32" for step in steps if step.operand),
        "operands of the epilogue that are not f32",
    )
    require(dtype in ("f32", *_BYTES) or (not steps and dtype == "s32"), "a dst of this type")
    if problem.sums_integers:
        dst = _integer_sums(graph, problem)
        dst = dst if dtype == "s32" else graph.node("Cast", dst, to=TensorProto.FLOAT)
    else:
        dst = _with_quantized_weights(graph, problem)
    for step in steps:
        dst = functions.after(graph, step, dst)
    if dtype in _BYTES:
        dst = graph.node("Clip", graph.node("Round", dst), lowest(dtype), largest_finite(dtype))
        dst = graph.node("Cast", dst, to=helper.np_dtype_to_tensor_dtype(numpy_type(dtype)))
    graph.output("dst", dst)
    return graph


def _integer_sums(graph: Graph, problem: Matmul) -> str:
    require({*problem.dt[:2]} <= {*_BYTES}, "integer factors other than s8 and u8")
    zero_points = []
    for name, dtype in zip(("src_zero_points", "wei_zero_points"), problem.dt, strict=False):
        value = problem.operands[name].value if name in problem.operands else 0
        fits = value is not None and lowest(dtype) <= value <= largest_finite(dtype)
        require(fits, "a zero point that is not one given value of its tensor's type")
        zero_points.append(graph.constant(value, numpy_type(dtype).type))
    return graph.node("MatMulInteger", graph.tensor("src"), graph.tensor("weights"), *zero_points)


def _with_quantized_weights(graph: Graph, problem: Matmul) -> str:
    """Scales may change from call to call, so they are an input, which each call transposes."""
    (src_type, weights_type, dst_type), shape = problem.dt, problem.shape
    has_types = src_type == "f32" and weights_type in (*_BYTES, "s4", "u4") and dst_type != "s32"
    require(has_types, "a type other than f32")
    scales, operands = problem.operands.get("wei_scales"), problem.operands
    require(not {"src_scales", "src_zero_points"} & operands.keys(), "scales of src")
    require(scales and len(shape.weights) == 2, "quantized weights in a batch, or without scales")
    assert scales
    block = shape.k // scales.spec.shape[0]
    is_block = block >= _SMALLEST_BLOCK and block.bit_count() == 1
    require(is_block and scales.spec.shape[1] == shape.n, "groups other than 16x1, 32x1 and so on")
    require(scales.spec.dtype in ("f32", "f16"), "scales of this type")
    # The operator's weights are unsigned.
    bits = DATA_TYPES[weights_type].bits
    offset = 2 ** (bits - 1) if is_signed(weights_type) else 0
    zero_points = np.zeros(scales.spec.shape, np.int32)
    if "wei_zero_points" in operands:
        given = graph.fixed_values("wei_zero_points").astype(np.int32)
        require(given.size == 1 or given.shape == zero_points.shape, "zero points in other groups")
        zero_points += given
    zero_points += offset
    require(zero_points.min() >= 0 and zero_points.max() < 2**bits, "zero points beyond the type")
    weights = graph.fixed_values("weights").astype(np.int32) + offset
    product = matmul_n_bits(
        graph,
        graph.tensor("src"),
        weights,
        graph.transposed(
            graph.node("Cast", graph.tensor("wei_scales"), to=TensorProto.FLOAT), [1, 0]
        ),
        zero_points,
        bits,
    )
    if "bias" in graph.specs:
        require(graph.specs["bias"].dtype == "f32", "a bias that is not f32")
        return graph.node("Add", product, graph.tensor("bias"))
    return product


def matmul_n_bits(
    graph: Graph, src: str, weights: Array, scales: str, zero_points: Array, bits: int, **more: Any
) -> str:
    """`weights` are unsigned, as [K][N]. `zero_points` are [group][N], and `scales` [N][group]."""
    (depth, columns), groups = weights.shape, len(zero_points)

    def by_columns(values: Array) -> Array:
        codes = np.pad(values.T.astype(np.uint8), ((0, 0), (0, len(values) % (8 // bits))))
        return (packing.packed(codes.ravel()) if bits == 4 else codes).reshape(columns, -1)

    return graph.node(
        "MatMulNBits",
        src,
        graph.constant(by_columns(weights).reshape(columns, groups, -1), np.uint8),
        scales,
        graph.constant(by_columns(zero_points), np.uint8),
        domain="com.microsoft",
        K=depth,
        N=columns,
        bits=bits,
        block_size=depth // groups,
        **more,
    )
