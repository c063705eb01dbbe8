"""Tells a trace, an ONNX model and a oneDNN log apart by their first bytes, and reads each."""

import gzip
import os
import re
import zlib
from collections.abc import Mapping
from io import BufferedReader
from typing import BinaryIO, cast

from benchpy.errors import InputError, quoted
from benchpy.replay import log, trace
from benchpy.replay.trace_events import HOW_TO_RECORD
from benchpy.replay.workload import Workload
from benchpy.text import STANDARD_INPUT

_HEAD_BYTES = 1 << 16
_GZIP = b"\x1f\x8b"
# PyTorch writes a few short fields before the events.
_TRACE = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*"(traceEvents|schemaVersion)"\s*:', re.DOTALL)
# A model starts with its version, as protobuf's field 1, and then the tag of a later field.
_ONNX = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_OTHER_SOURCES = f"replay also reads an ONNX file, or a PyTorch trace: {HOW_TO_RECORD}"


def read_workload(path: str, dims: Mapping[str, int] = {}) -> Workload:
    """`dims` are the symbolic sizes of an ONNX model. Raises InputError if no problem is found."""
    source = 0 if path == STANDARD_INPUT else path
    try:
        with open(source, "rb", _HEAD_BYTES, closefd=source != 0) as file:
            return _read(cast(BufferedReader, file), path, dims)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        cause = "the compressed file is damaged or cut short; copy or record it again"
    except OSError as error:
        cause = f"cannot read the log, trace or model: {error.strerror}"
    except InputError as error:
        cause = str(error)
    raise InputError(f"{quoted(path)}: {cause}")


def _read(file: BufferedReader, path: str, dims: Mapping[str, int]) -> Workload:
    size = os.fstat(file.fileno()).st_size
    if file.peek(_HEAD_BYTES).startswith(_GZIP):
        file = BufferedReader(gzip.GzipFile(fileobj=file), _HEAD_BYTES)
    head = file.peek(_HEAD_BYTES)
    if _ONNX.match(head) or path.lower().endswith(".onnx"):
        return _read_model(file, size, dims)
    if dims:
        raise InputError("--dim is for an ONNX model, and this is none")
    if _TRACE.match(head):
        return trace.read_trace(file, size)
    try:
        return log.read_log(file)
    except InputError as error:
        is_no_log = log.HOW_TO_RECORD in str(error) and b"_verbose," not in head
        raise InputError(f"{error}. {_OTHER_SOURCES}" if is_no_log else str(error)) from None


def _read_model(file: BinaryIO, size: int, dims: Mapping[str, int]) -> Workload:
    try:
        from benchpy.replay.onnx_model import read_model
    except ImportError as error:
        raise InputError(
            f"an ONNX file needs the onnx package ({error}); run `pip install onnx`"
        ) from None
    return read_model(file, size, dims)
