"""The nodes of an ONNX graph that run: those in a branch of `If` too, and a GELU as one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from math import isclose, sqrt
from typing import NamedTuple

import onnx
from onnx import helper

from benchpy.replay.onnx_shapes import Shapes, kind_of

# These only give a tensor another shape.
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
# An exporter may have rounded a constant to f16.
_CONSTANT_TOLERANCE = 1e-3


class Work(NamedTuple):
    node: onnx.NodeProto
    # The number of the file's nodes that it stands for.
    nodes: int = 1


class Graph:
    def __init__(self, graph: onnx.GraphProto, shapes: Shapes) -> None:
        self._shapes, self._branches = shapes, count()
        # The nodes that do no work when the model runs.
        self.idle = 0
        # For each `If` whose condition is unknown, the name of the branch that is taken.
        self.guesses: list[str] = []
        # For each tensor, how many nodes read it. An output of the model counts too.
        self._readers: dict[str, int] = defaultdict(int, {each.name: 1 for each in graph.output})
        self._nodes = list(self._running(graph.node))

    def work(self) -> list[Work]:
        makers = {name: node for node in self._nodes for name in node.output}
        readers = {n: node for node in self._nodes for n in node.input if self._readers[n] == 1}
        found = {id(each): Work(each) for each in self._nodes}
        for erf in (each for each in self._nodes if kind_of(each) == "Erf"):
            if gelu := self._gelu(erf, makers, readers):
                fused, parts = gelu
                for each in parts:
                    found.pop(id(each), None)
                found[id(erf)] = Work(fused, len(parts))
        return list(found.values())

    def _running(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            if kind_of(node) == "If" and len(node.attribute) == 2 and node.input:
                yield from self._branch(node)
                continue
            for name in node.input:
                self._readers[name] += 1
            if self._shapes.visit(node) or self._is_view(node):
                self.idle += 1
            else:
                yield node

    def _is_view(self, node: onnx.NodeProto) -> bool:
        if kind_of(node) == "Dropout" and any(node.input[2:]):
            trains = self._shapes.values.get(node.input[2])
            return trains is not None and not trains.any()
        return kind_of(node) in _VIEWS

    def _branch(self, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        branches = {each.name: each.g for each in node.attribute}
        if (condition := self._shapes.values.get(node.input[0])) is None:
            name = max(("then_branch", "else_branch"), key=lambda each: _size(branches[each]))
            self.guesses.append(name)
        else:
            name = "then_branch" if condition.any() else "else_branch"
            self.idle += 1
        # Branches may use the same names for tensors of their own.
        branch, suffix = branches[name], f"#{next(self._branches)}"
        own = [*(x.name for x in branch.initializer), *(x for n in branch.node for x in n.output)]
        _rename(branch, {each: each + suffix for each in own if each})
        self._shapes.add_graph(branch)
        yield from self._running(branch.node)
        for inner, outer in zip(branch.output, node.output, strict=True):
            self._readers[inner.name] += 1
            self._shapes.visit(helper.make_node("Identity", [inner.name], [outer]))

    def _gelu(
        self,
        erf: onnx.NodeProto,
        makers: dict[str, onnx.NodeProto],
        readers: dict[str, onnx.NodeProto],
    ) -> tuple[onnx.NodeProto, list[onnx.NodeProto]] | None:
        """One node for the five of x * (1 + erf(x / sqrt(2))) / 2, in any order of factors."""
        scaling, shift = makers.get(erf.input[0]), readers.get(erf.output[0])
        if not scaling or not shift or erf.input[0] not in readers:
            return None
        x = self._other(scaling, "Div", sqrt(2)) or self._other(scaling, "Mul", sqrt(0.5))
        first = readers.get(shift.output[0]) if self._other(shift, "Add", 1) else None
        if not x or not first or kind_of(first) != "Mul":
            return None
        factor = next((each for each in first.input if each != shift.output[0]), "")
        before, after = makers.get(factor), readers.get(first.output[0])
        if before and factor in readers and self._other(before, "Mul", 0.5) == x:
            products = [before, first]
        elif (after and factor == x and self._other(after, "Mul", 0.5)) or (
            after
            and self._other(first, "Mul", 0.5)
            and kind_of(after) == "Mul"
            and x in after.input
        ):
            products = [first, after]
        else:
            return None
        return helper.make_node("Gelu", [x], products[-1].output), [scaling, erf, shift, *products]

    def _other(self, node: onnx.NodeProto, kind: str, number: float) -> str:
        """The other operand, if the node is of this kind and has this constant."""
        if kind_of(node) != kind or len(node.input) != 2:
            return ""
        for position in (1,) if kind == "Div" else (0, 1):
            value = self._shapes.values.get(node.input[position])
            is_one_number = value is not None and value.size == 1
            if is_one_number and isclose(value.item(), number, rel_tol=_CONSTANT_TOLERANCE):  # type: ignore[union-attr]
                return str(node.input[1 - position])
        return ""


def _subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    return (each.g for node in graph.node for each in node.attribute if each.HasField("g"))


def _size(graph: onnx.GraphProto) -> int:
    return len(graph.node) + sum(map(_size, _subgraphs(graph)))


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for each in (*graph.initializer, *graph.value_info, *graph.output):
        each.name = names.get(each.name, each.name)
    for tensors in (each for node in graph.node for each in (node.input, node.output)):
        tensors[:] = [names.get(each, each) for each in tensors]
    for inner in _subgraphs(graph):
        _rename(inner, names)
