"""Reads an ONNX file, without its external weights, and counts what becomes of its nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import shorten
from typing import BinaryIO

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from benchpy.errors import InputError
from benchpy.replay.onnx_nodes import RULES, Node
from benchpy.replay.onnx_shapes import Shapes
from benchpy.replay.workload import LONGEST_REASON, Workload

# Protobuf's own limit. Larger models keep their weights in other files.
MOST_BYTES = 2 << 30
# These only give a tensor another shape.
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout")
_HOW_TO_MAKE = "download it again, or write one with torch.onnx.export"


@dataclass
class Model(Workload):
    title = "The problems of an ONNX model, ranked by their numbers of nodes."
    unused_title = "nodes without a driver"
    has_times = False

    # The nodes that do no work when the model runs.
    idle: int = 0

    def account(self) -> Iterator[str]:
        used = sum(each.calls for each in self.entries.values())
        yield (
            f"nodes:{used + self.idle + self.unused.total()} used:{used} "
            f"constant or views:{self.idle} unused:{self.unused.total()} "
            f"problems:{len(self.entries)}"
        )
        for kind, count in self.unused.most_common():
            yield f"unused:{count}: {kind}"
        yield from super().account()


def read_model(file: BinaryIO, size: int, dims: Mapping[str, int]) -> Model:
    proto, model = _parsed(file, size), Model()
    try:
        shapes = Shapes(proto, dims)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError(f"a tensor of the model is damaged; {_HOW_TO_MAKE}") from None
    for each in proto.graph.node:
        if shapes.visit(each) or each.op_type in _VIEWS:
            model.idle += 1
        elif each.domain not in ("", "ai.onnx") or each.op_type not in RULES:
            model.count_unused(shorten(f"{each.domain}.{each.op_type}".lstrip("."), LONGEST_REASON))
        else:
            _add_node(model, Node(each, shapes))
    if not model.entries:
        kinds = ", ".join(kind for kind, _ in model.unused.most_common(3)) or "constant"
        raise InputError(f"no node of the model becomes a problem; most are {kinds}")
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


def _add_node(model: Model, node: Node) -> None:
    try:
        problem = node.problem()
    except InputError as error:
        model.count_unused(shorten(f"{node.kind} ({error})", LONGEST_REASON))
        return
    model.entry_of(problem).calls += 1
    model.assumptions.update(set(node.assumptions))
