"""Finds the shape of every tensor in an ONNX graph, for given sizes of its inputs.

Exported models compute many shapes at run time, from those of other tensors. ONNX's own inference
follows that only in part. So the nodes are visited in order, and those that work on small, known
values are run.
"""

import shlex
from collections.abc import Mapping
from contextlib import suppress
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from benchpy.errors import InputError, quoted, suggestion
from benchpy.replay.operands import Tensor
from benchpy.tensors.dtypes import BY_NUMPY_NAME, SUPPORTED_TYPES, Array

# Larger values are weights or data, which no shape depends on.
_MOST_ELEMENTS = 1024
_OWN_DOMAINS = ("", "ai.onnx")
_KEEP_THEIR_SHAPE = (
    *("Gelu", "LayerNormalization", "RotaryEmbedding", "GroupQueryAttention", "MultiHeadAttention"),
)


def kind_of(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in _OWN_DOMAINS else f"{node.domain}.{node.op_type}"


class Shapes:
    def __init__(self, model: onnx.ModelProto, dims: Mapping[str, int]) -> None:
        """Raises InputError unless `dims` has the symbolic sizes of the inputs.

        It may also have the value of an input that is a single whole number or truth value.
        """
        graph, self._model, self._given = model.graph, model, dims
        self.opset = next((x.version for x in model.opset_import if x.domain in _OWN_DOMAINS), 1)
        self.values: dict[str, Array] = {}
        self._types: dict[str, onnx.TypeProto] = {}
        self._constants: set[str] = set()
        # What the file itself says, for the results of operators that ONNX does not define.
        self._stated: dict[str, onnx.TypeProto] = {}
        self.add_graph(graph)
        inputs = [each for each in graph.input if each.name not in self._constants]
        switches = {x.name: x for x in inputs if x.name in dims and _is_switch(x)}
        _require_sizes(inputs, {name: size for name, size in dims.items() if name not in switches})
        self._types |= {each.name: _with_sizes(each, dims) for each in inputs}
        for name, each in switches.items():
            dtype = helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            self.values[name] = np.full(self._dims(name) or (), dims[name]).astype(dtype)
            self._constants.add(name)

    def add_graph(self, graph: onnx.GraphProto) -> None:
        """Take in the constants and the stated shapes of the model's graph, or of a branch."""
        for each in graph.initializer:
            self._constants.add(each.name)
            self._types[each.name] = helper.make_tensor_type_proto(each.data_type, each.dims)
            # A library takes another path if the zero points are all 0, so those are always read.
            may_be_zero_points = len(each.dims) == 1 and each.data_type in (each.INT8, each.UINT8)
            is_wanted = may_be_zero_points or prod(each.dims) <= _MOST_ELEMENTS
            if is_wanted and each.data_location != each.EXTERNAL:
                self.values[each.name] = numpy_helper.to_array(each)
        stated = (*graph.value_info, *graph.output)
        self._stated |= {each.name: _with_sizes(each, self._given) for each in stated}

    def schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        with suppress(onnx.defs.SchemaError):
            domain = node.domain.replace("ai.onnx", "")
            return onnx.defs.get_schema(node.op_type, self.opset, domain)
        return None

    def is_boolean(self, name: str) -> bool:
        return bool(self._types[name].tensor_type.elem_type == onnx.TensorProto.BOOL)

    def tensor(self, name: str) -> Tensor:
        if (dims := self._dims(name)) is None:
            raise InputError("a shape is not known before the model runs")
        dtype = helper.tensor_dtype_to_np_dtype(self._types[name].tensor_type.elem_type).name
        known = BY_NUMPY_NAME.get("uint8" if dtype == "bool" else dtype)
        known = known if known and known.name in SUPPORTED_TYPES else None
        return Tensor(dims, known.name if known else dtype, is_constant=name in self._constants)

    def visit(self, node: onnx.NodeProto) -> bool:
        """Find a node's results. Return whether they are constant, so that it need not run."""
        inputs = list(filter(None, node.input))
        # ONNX raises errors of many kinds for what it cannot infer or run. Those stay unknown.
        with suppress(Exception):
            self._infer(node, inputs)
        for name in node.output:
            if self._dims(name) is None and name in self._stated:
                self._types[name] = self._stated[name]
        has_graph = any(each.HasField("g") for each in node.attribute)
        is_constant = self._constants.issuperset(inputs) and not has_graph
        if node.op_type in ("Shape", "Size"):
            is_constant = self._dims(inputs[0]) is not None
        if is_constant and not node.op_type.startswith("Random"):
            self._constants.update(node.output)
            with suppress(Exception):
                self._evaluate(node, inputs)
            return True
        return False

    def _infer(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        if not (schema := self.schema(node)):
            self._infer_for_runtime(node)
            return
        types = {name: self._types[name] for name in inputs}
        data = {n: numpy_helper.from_array(self.values[n]) for n in inputs if n in self.values}
        self._types |= onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=list(self._model.opset_import)
        )

    def _infer_for_runtime(self, node: onnx.NodeProto) -> None:
        """ONNX Runtime's own operators keep the shape of their first input, but for its width."""
        kind, given = node.op_type, {x.name: x.i for x in node.attribute}
        if node.domain == "com.microsoft" and kind.endswith("uantizeLinear"):
            same = helper.make_node(kind, node.input, node.output)
            self._infer(same, list(filter(None, node.input)))
            return
        src, dtype = self.tensor(node.input[0]), self._types[node.input[0]].tensor_type.elem_type
        *outer, width = src.dims
        if kind == "MatMulNBits":
            width = given["N"]
        elif kind in ("DynamicQuantizeMatMul", "MatMulIntegerToFloat"):
            width, dtype = self.tensor(node.input[1]).dims[-1], onnx.TensorProto.FLOAT
        elif kind == "GroupQueryAttention" and not node.input[1]:
            width = width // (given["num_heads"] + 2 * given["kv_num_heads"]) * given["num_heads"]
        elif not kind.endswith(_KEEP_THEIR_SHAPE):
            return
        for name in node.output[::3]:  # A norm's fourth output is the sum that it normalizes.
            self._types[name] = helper.make_tensor_type_proto(dtype, [*outer, width])

    def _evaluate(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        sizes = (self._dims(name) for name in node.output)
        if any(each is not None and prod(each) > _MOST_ELEMENTS for each in sizes):
            return
        if node.op_type in ("Shape", "Size"):
            given = {inputs[0]: np.broadcast_to(np.int8(0), self.tensor(inputs[0]).dims)}
        else:
            given = {name: self.values[name] for name in inputs}
        # Only for a graph does the evaluator heed the version of the operators.
        ends = [[*map(helper.make_empty_tensor_value_info, each)] for each in (given, node.output)]
        graph = helper.make_graph([node], "", ends[0], ends[1])
        results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, given)
        for name, values in zip(node.output, map(np.asarray, results), strict=False):
            dtype = helper.np_dtype_to_tensor_dtype(values.dtype)
            self._types[name] = helper.make_tensor_type_proto(dtype, values.shape)
            self.values[name] = values

    def _dims(self, name: str) -> tuple[int, ...] | None:
        if name not in self._types or not self._types[name].tensor_type.HasField("shape"):
            return None
        dims = self._types[name].tensor_type.shape.dim
        return tuple(x.dim_value for x in dims) if all(map(_is_fixed, dims)) else None


def _is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return bool(dim.HasField("dim_value") and dim.dim_value >= 0)


def _is_switch(value: onnx.ValueInfoProto) -> bool:
    tensor, kinds = value.type.tensor_type, onnx.TensorProto
    is_whole = tensor.elem_type in (kinds.BOOL, kinds.INT32, kinds.INT64)
    return is_whole and all(each.dim_value == 1 for each in tensor.shape.dim)


def _open_sizes(value: onnx.ValueInfoProto) -> dict[int, str]:
    """The name of each size that is not fixed. One without a name is called INPUT.AXIS."""
    dims = enumerate(value.type.tensor_type.shape.dim)
    return {axis: x.dim_param or f"{value.name}.{axis}" for axis, x in dims if not _is_fixed(x)}


def _require_sizes(inputs: list[onnx.ValueInfoProto], dims: Mapping[str, int]) -> None:
    wanted = list(dict.fromkeys(name for each in inputs for name in _open_sizes(each).values()))
    for name in (each for each in dims if each not in wanted):
        known = f"; it has {', '.join(map(quoted, wanted))}" if wanted else ""
        hint = suggestion(name, wanted) or known
        raise InputError(f"--dim: the model's inputs have no symbolic size {quoted(name)}{hint}")
    if missing := [each for each in wanted if each not in dims]:
        options = " ".join(shlex.quote(f"--dim={each}=SIZE") for each in missing)
        raise InputError(
            f"no value for the symbolic size {', '.join(map(quoted, missing))}; add {options}"
        )


def _with_sizes(value: onnx.ValueInfoProto, dims: Mapping[str, int]) -> onnx.TypeProto:
    for axis, name in _open_sizes(value).items():
        if name in dims:
            value.type.tensor_type.shape.dim[axis].dim_value = dims[name]
    return value.type
