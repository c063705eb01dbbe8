"""One node of an ONNX graph, as a translation reads it.

It remembers which attributes, inputs and outputs were read, so that none is dropped unnoticed.
"""

from collections.abc import Callable, Iterator
from math import isclose
from typing import Any

import onnx

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError
from benchpy.replay.onnx_shapes import Shapes, kind_of
from benchpy.replay.operands import Tensor
from benchpy.replay.operations import Builder
from benchpy.tensors.dtypes import Array

FORWARD = "FWD_I"
Rule = Callable[["Node"], Problem | list[Problem]]


class Node(Builder):
    def __init__(self, node: onnx.NodeProto, shapes: Shapes) -> None:
        super().__init__([])
        self.kind, self.opset, self.input_count = kind_of(node), shapes.opset, len(node.input)
        self._node, self._shapes = node, shapes
        self._unread = {x.name: _value(x) for x in node.attribute}
        self._attributes = dict(self._unread)
        self._inputs_read, self._outputs_read = set[int](), {0}

    def problems(self, rule: Rule) -> list[Problem]:
        try:
            found = rule(self)
        except InputError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError):
            raise InputError("its inputs or attributes are not the usual ones") from None
        self.notes += self._left_out()
        return found if isinstance(found, list) else [found]

    def has_input(self, position: int) -> bool:
        return any(self._node.input[position : position + 1])

    def input(self, position: int = 0) -> Tensor:
        self._inputs_read.add(position)
        return self._shapes.tensor(self._node.input[position])

    def optional(self, position: int) -> Tensor | None:
        return self.input(position) if self.has_input(position) else None

    def constant(self, position: int) -> Array | None:
        """The values of an input, if they are few and known before the model runs."""
        self._inputs_read.add(position)
        return (
            self._shapes.values.get(self._node.input[position])
            if self.has_input(position)
            else None
        )

    def output(self, position: int = 0) -> Tensor:
        self._outputs_read.add(position)
        return self._shapes.tensor(self._node.output[position])

    def is_boolean(self, name: str) -> bool:
        """Whether the first input or output, which this names, holds truth values."""
        return self._shapes.is_boolean(getattr(self._node, name)[0])

    def attribute(self, name: str, default: Any = None) -> Any:
        self._unread.pop(name, None)
        return self._attributes.get(name, default)

    def setting(self, name: str, position: int, default: Any) -> Any:
        """A value that older versions give as an attribute, and newer ones as an input."""
        if not self.has_input(position):
            return self.attribute(name, default)
        if (values := self.constant(position)) is None:
            raise InputError(f"its {name} is not known before the model runs")
        return values.tolist() if isinstance(default, list) else values.item()

    def usual(self, name: str, default: float) -> None:
        """For an attribute that the problem expresses only at this value."""
        if not isclose(value := self.attribute(name, default), default, rel_tol=1e-6):
            self.note(f"{name} is {default:g}, not {value:g}")

    def implied(
        self, *names: str, inputs: tuple[int, ...] = (), outputs: tuple[int, ...] = ()
    ) -> None:
        """For what the problem has anyway, or what makes no difference to it."""
        for name in names:
            self.attribute(name)
        self._inputs_read.update(inputs)
        self._outputs_read.update(outputs)

    def _left_out(self) -> Iterator[str]:
        schema = self._shapes.schema(self._node)
        for name, value in self._unread.items():
            declared = schema.attributes.get(name) if schema else None
            if not (
                declared and declared.default_value.type and _value(declared.default_value) == value
            ):
                yield f"{name}={str(value)[:40]} is left out"
        for side, read in (("input", self._inputs_read), ("output", self._outputs_read)):
            names = [each.name for each in getattr(schema, f"{side}s", ())]
            for position, given in enumerate(getattr(self._node, side)):
                if given and position not in read:
                    name = names[position] if position < len(names) else position
                    yield f"its {side} {name} is left out"


def _value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [each.decode(errors="replace") for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
