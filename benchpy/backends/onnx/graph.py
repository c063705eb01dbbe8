"""Builds a model whose inputs and outputs are the problem's guarded buffers, as they lie."""

from collections.abc import Sequence
from itertools import count
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchpy.backends.protocol import Context
from benchpy.drivers.base.inputs import fixed_inputs
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags
from benchpy.tensors.dtypes import Array, numpy_type
from benchpy.tensors.layout import Layout

_OPSET, _IR_VERSION = 20, 9
# The most that a model may hold.
_MOST_CONSTANT_BYTES = 2**31 - 2**20


def require(condition: object, lacking: str) -> None:
    if not condition:
        raise Unsupported(f"Case not supported in ONNX: {lacking}")


class Graph:
    """Values are known by name. A tensor's layout becomes a Transpose at the model's edge."""

    def __init__(
        self, problem: Problem, inputs: Tensors, free_tag: str = "abx", has_any_types: bool = False
    ) -> None:
        """`free_tag` is the layout of a tensor whose tag is `any`."""
        self.specs, self._values, self._free_tag = problem.tensors(), inputs, free_tag
        require(problem.is_forward, "a backward pass")
        require(not getattr(problem, "grouped", ""), "--grouped")
        is_f32 = all(spec.dtype == "f32" for spec in self.specs.values())
        require(is_f32 or has_any_types, "a type other than f32")
        require(all(prod(spec.shape) for spec in self.specs.values()), "an empty tensor")
        in_place = (
            x.overwrites or (x.role.is_filled and x.role.is_written) for x in self.specs.values()
        )
        require(not any(in_place), "an output that is also an input")
        require(not problem.attributes.rounds_down, "--attr-rounding-mode")
        require(problem.attributes.scratchpad == "library", "--attr-scratchpad=user")
        self._fixed, self._numbers = fixed_inputs(problem), count()
        require(
            sum(self.specs[x].nbytes for x in self._fixed) < _MOST_CONSTANT_BYTES, "weights of 2 GB"
        )
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        # The layout of each of the model's inputs and outputs.
        self.layouts: dict[str, Layout] = {}

    def tensor(self, name: str) -> str:
        """An input in logical order, or empty. It is a constant if the library may pack it."""
        if name not in self.specs:
            return ""
        if name in self._fixed:
            return self.constant(self._values[name], self._values[name].dtype.type)
        return self.transposed(name, np.argsort(self._order(name)).tolist())

    def fixed_values(self, name: str) -> Array:
        require(name in self._fixed, "weights that are not constant; those with the tag any are")
        return self._values[name]

    def constant(self, values: Any, dtype: type = np.float32) -> str:
        name = f"constant_{next(self._numbers)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, values: Any) -> str:
        return self.constant(values, np.int64)

    def node(self, operator: str, *operands: str | float, **attributes: Any) -> str:
        return self.node_with_outputs(1, operator, *operands, **attributes)[0]

    def node_with_outputs(
        self, outputs: int, operator: str, *operands: str | float, **attributes: Any
    ) -> list[str]:
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        while not names[-1]:
            names.pop()
        results = [f"value_{next(self._numbers)}" for _ in range(outputs)]
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results

    def reshaped(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", value, self.integers(shape))

    def transposed(self, value: str, order: Sequence[int]) -> str:
        return value if [*order] == sorted(order) else self.node("Transpose", value, perm=order)

    def output(self, name: str, value: str) -> None:
        stored = self.transposed(value, self._order(name))
        self._nodes.append(helper.make_node("Identity", [stored], [name]))

    def model(self) -> bytes:
        edges: dict[bool, list[onnx.ValueInfoProto]] = {False: [], True: []}
        for name in self.layouts:
            dtype = helper.np_dtype_to_tensor_dtype(numpy_type(self.specs[name].dtype))
            edge = helper.make_tensor_value_info(name, dtype, self._shape(name))
            edges[self.specs[name].role.is_written].append(edge)
        graph = helper.make_graph(
            self._nodes, "problem", edges[False], edges[True], self._constants
        )
        versions = [helper.make_opsetid(each, 1) for each in {x.domain for x in self._nodes} - {""}]
        versions.append(helper.make_opsetid("", _OPSET))
        return bytes(
            helper.make_model(
                graph, opset_imports=versions, ir_version=_IR_VERSION
            ).SerializeToString()
        )

    def buffer(self, name: str, context: Context) -> Array:
        """An input or an output, in the shape that the model has for it."""
        return context.tensor(name, self.layouts[name]).data.reshape(self._shape(name))

    def _shape(self, name: str) -> list[int]:
        return [self.specs[name].shape[dim] for dim in self._order(name)]

    def _order(self, name: str) -> list[int]:
        """The tensor's dimensions as they lie in memory, the outermost first."""
        spec = self.specs[name]
        layout = spec.layout or Layout.from_tag(self._free_tag, spec.shape)
        require(not layout.is_blocked and layout.size == prod(spec.shape), "blocks or gaps")
        self.layouts[name] = layout
        order = [*map(tags.LETTERS.index, layout.tag)]
        return sorted(order) if layout.matches_tag("abx") else order
