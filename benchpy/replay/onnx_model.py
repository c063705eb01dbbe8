"""Reads an ONNX file, without its external weights, and counts what becomes of its nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from benchpy.errors import InputError
from benchpy.replay import onnx_elementwise, onnx_layers, onnx_quantized
from benchpy.replay.onnx_graph import Graph
from benchpy.replay.onnx_node import Node
from benchpy.replay.onnx_shapes import Shapes
from benchpy.replay.workload import APPROXIMATE, Workload, by_size

# Protobuf's own limit. Larger models keep their weights in other files.
MOST_BYTES = 2 << 30
RULES = onnx_layers.RULES | onnx_elementwise.RULES | onnx_quantized.RULES
_HOW_TO_MAKE = "download it again, or write one with torch.onnx.export"


@dataclass
class Model(Workload):
    title = "The problems of an ONNX model, ranked by their numbers of nodes."
    unused_title = "nodes without a driver"
    has_times = False

    # The nodes that do no work when the model runs.
    idle: int = 0

    def account(self) -> Iterator[str]:
        exact, approximate, unused = (each.calls for each in self.totals().values())
        yield (
            f"nodes:{exact + approximate + self.idle + unused} used:{exact + approximate} "
            f"constant or views:{self.idle} unused:{unused} problems:{len(self.entries)}"
        )
        yield from super().account()
        for kind, amounts in (("unused", self.unused), (APPROXIMATE, self.approximate)):
            yield from (f"{kind}:{each.calls}: {name}" for name, each in by_size(amounts))

    def add(self, node: Node, count: int) -> None:
        """It stands for `count` nodes of the file."""
        try:
            problems = node.problems(RULES[node.kind]) if node.kind in RULES else []
        except InputError as error:
            self.unused_for(f"{node.kind} ({error})").calls += count
            return
        entries = list(map(self.entry_of, problems))
        for entry in entries:
            entry.calls += 1
            entry.operators += count / len(entries)
        amount = (
            self.amount_for(node.kind, entries, node.notes)
            if entries
            else self.unused_for(node.kind)
        )
        amount.calls += count


def read_model(file: BinaryIO, size: int, dims: Mapping[str, int]) -> Model:
    model = model_of(_parsed(file, size), dims)
    if not model.entries:
        kinds = ", ".join(kind for kind, _ in by_size(model.unused)[:3]) or "constant"
        raise InputError(f"no node of the model becomes a problem; most are {kinds}")
    return model


def model_of(proto: onnx.ModelProto, dims: Mapping[str, int]) -> Model:
    try:
        shapes = Shapes(proto, dims)
        graph = Graph(proto.graph, shapes)
        work = graph.work()
    except InputError:
        raise
    except (LookupError, TypeError, ValueError):
        raise InputError(f"a tensor or a node of the model is damaged; {_HOW_TO_MAKE}") from None
    model = Model(idle=graph.idle)
    for node, count in work:
        model.add(Node(node, shapes), count)
    for branch in graph.guesses:
        note = f"its condition is not known, so only its larger branch, {branch}, counts"
        model.amount_for("If", [], [note]).calls += 1
    return model


def _parsed(file: BinaryIO, size: int) -> onnx.ModelProto:
    if size > MOST_BYTES or len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
        raise InputError(f"the model is larger than the limit of {MOST_BYTES >> 30} GiB")
    if data.startswith(b"version https://git-lfs"):
        raise InputError("this is a pointer of Git LFS, not the model; run `git lfs pull`")
    try:
        proto = onnx.load_model_from_string(data)
    except DecodeError:
        raise InputError(f"it is cut short, or is no ONNX model; {_HOW_TO_MAKE}") from None
    if not proto.graph.node or not proto.opset_import:
        raise InputError(f"it holds no whole ONNX model; {_HOW_TO_MAKE}")
    return onnx.inliner.inline_local_functions(proto) if proto.functions else proto
