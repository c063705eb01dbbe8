"""The JSON of FlashInfer-Bench and SOL-ExecBench: definitions, workloads and solutions."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, Literal, TypeVar

import msgspec

from benchpy.errors import InputError, quoted
from benchpy.text import read_text

T = TypeVar("T")
_MOST_BYTES = 256 << 20


class Axis(msgspec.Struct):
    type: Literal["const", "var", "expr"]
    value: int | None = None
    expression: str | None = None

    def __post_init__(self) -> None:
        if self.type == "const" and (self.value is None or self.value < 0):
            raise ValueError("a const axis needs a `value` from 0 up")
        if self.type == "expr" and not self.expression:
            raise ValueError("an expr axis needs an `expression`")


class Operand(msgspec.Struct):
    # None for a Python number.
    shape: list[str | int] | None
    dtype: Literal[
        "float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1",
        "float4_e2m1fn_x2", "int64", "int32", "int16", "int8", "uint8", "bool",
    ]  # fmt: skip


class Definition(msgspec.Struct):
    name: str
    axes: dict[str, Axis]
    inputs: dict[str, Operand]
    outputs: dict[str, Operand]
    reference: str
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None

    def __post_init__(self) -> None:
        for name, operand in (self.inputs | self.outputs).items():
            for axis in map(str, operand.shape or ()):
                if axis not in self.axes and not axis.isdecimal():
                    raise ValueError(f"the shape of {name} has the unknown axis {quoted(axis)}")


class Source(msgspec.Struct):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: int | float | bool | None = None
    path: str = ""
    tensor_key: str = ""

    def __post_init__(self) -> None:
        if self.type == "scalar" and self.value is None:
            raise ValueError("a scalar needs a `value`")
        if self.type == "safetensors" and not (self.path and self.tensor_key):
            raise ValueError("a tensor from a file needs a `path` and a `tensor_key`")


class Workload(msgspec.Struct):
    axes: dict[str, int]
    inputs: dict[str, Source] = {}
    uuid: str = ""


class SourceFile(msgspec.Struct):
    path: str
    content: str

    def __post_init__(self) -> None:
        path = PurePosixPath(self.path)
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise ValueError(f"the path {quoted(self.path)} leads out of the solution's folder")


class Spec(msgspec.Struct):
    entry_point: str
    language: str = "python"
    languages: list[str] = []
    destination_passing_style: bool = True
    binding: str | None = None
    dependencies: list[str] = []
    compile_options: dict[str, list[str]] | None = None


class Solution(msgspec.Struct):
    definition: str
    spec: Spec
    sources: list[SourceFile]

    def __post_init__(self) -> None:
        file, _, function = self.spec.entry_point.partition("::")
        if not function or file not in (each.path for each in self.sources):
            raise ValueError("`entry_point` is not FILE::FUNCTION with a FILE of `sources`")


def read_json(path: str) -> Any:
    return _parsed(_text(path), path, 1)


def converted(value: Any, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{place}: {error}") from None


def read_workloads(path: str, definition: str) -> Iterator[tuple[str, Workload]]:
    """Those of one definition, each with its place. One without a uuid gets its line's number."""
    for number, line in enumerate(_text(path).split("\n"), 1):
        if not line.strip():
            continue
        record, place = _parsed(line, path, number), f"{path}:{number}"
        if isinstance(record, dict) and "workload" in record:
            if record.get("definition", definition) != definition:
                continue
            record = record["workload"]
        workload = converted(record, Workload, place)
        workload.uuid = workload.uuid or str(number)
        yield place, workload


def _text(path: str) -> str:
    try:
        return read_text(path, "file", _MOST_BYTES)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parsed(text: str, path: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{first_line + error.lineno - 1}: not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{path}:{first_line}: the JSON nests too deeply") from None
