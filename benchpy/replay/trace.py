"""Reads a trace of torch.profiler, and finds how much of its time problems cover.

Operators nest: linear calls addmm, which calls copy_. The outermost one that becomes a problem
takes the time of all within it. Any other keeps only its own time, so no moment counts twice. In a
trace of a GPU, an operator's time is that of the kernels it launched.
"""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader
from math import isfinite
from textwrap import shorten
from typing import Any, NamedTuple

import ijson
import numpy as np

from benchpy.errors import InputError
from benchpy.replay.trace_arguments import FIELDS, Arguments
from benchpy.replay.trace_operators import Operator, has_rule
from benchpy.replay.workload import LONGEST_REASON, Entry, Workload
from benchpy.tensors.dtypes import FLOATS

MOST_BYTES = 4 << 30
HOW_TO_RECORD = (
    "run the model under `with torch.profiler.profile(record_shapes=True) as p:`, and then call "
    'p.export_chrome_trace("trace.json")'
)

_DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
_TRANSFER = "a copy between host and device"
_OUTSIDE = "kernels launched outside any operator"
_SHOWN_OPERATORS = 15
_BOM = b"\xef\xbb\xbf"


@dataclass
class Trace(Workload):
    title = "The problems of a PyTorch trace, ranked by the time that all their calls took."
    unused_title = "not covered"

    is_of_gpu: bool = False
    # From the start of the first operator to the end of the last.
    span_ms: float = 0.0

    def account(self) -> Iterator[str]:
        covered = sum(each.logged_ms for each in self.entries.values())
        total = covered + sum(self.unused_ms.values())

        def share(milliseconds: float) -> str:
            return f"{milliseconds / (total or 1):.1%}"

        where = "on the GPU" if self.is_of_gpu else "in operators"
        yield (
            f"covered:{share(covered)} of the {total:.4g} ms {where}, "
            f"problems:{len(self.entries)}; the trace spans {self.span_ms:.4g} ms"
        )
        ranking = sorted(self.unused_ms.items(), key=lambda each: -each[1])
        for name, time in ranking[:_SHOWN_OPERATORS]:
            yield f"not covered:{share(time)} ({time:.4g} ms, calls:{self.unused[name]}): {name}"
        if rest := [time for _, time in ranking[_SHOWN_OPERATORS:]]:
            yield f"not covered:{share(sum(rest))} ({sum(rest):.4g} ms): {len(rest)} others"
        yield from super().account()


class _Call(NamedTuple):
    """An operator with its arguments, as JSON. Only operators that have a rule keep those."""

    name: str
    arguments: str


class _Translation(NamedTuple):
    entries: tuple[Entry, ...] = ()
    assumptions: tuple[str, ...] = ()
    # What the call counts as if it has no problems.
    unused_name: str = ""
    # The type of its result, if that is a float.
    dtype: str = ""


class _Events:
    """What is kept of a trace: about 50 bytes for each operator."""

    def __init__(self) -> None:
        self.calls: dict[_Call, int] = {}
        self.has_shapes = False
        # A row for each operator: its thread, start, duration, number in `calls`, and its id.
        self.rows = array("d")
        # Microseconds on the device, by the id of the operator that launched the work.
        self.device_time: dict[float, float] = defaultdict(float)
        self.transfers: set[float] = set()
        self._threads: dict[str, int] = {}

    def add(self, event: dict[str, Any]) -> None:
        category = str(event.get("cat", "")).lower()
        if event.get("ph") != "X" or category not in ("cpu_op", *_DEVICE_WORK):
            return
        given, name = event.get("args", {}), str(event["name"])
        start, duration, number = (
            float(event["ts"]),
            float(event["dur"]),
            float(given.get("External id", -1)),
        )
        if not (isfinite(start + duration) and duration >= 0):
            return  # An operator that had not ended when the profiler stopped.
        if category in _DEVICE_WORK:
            self.device_time[number] += duration
            if "HtoD" in name or "DtoH" in name:
                self.transfers.add(number)
            return
        self.has_shapes |= FIELDS[0] in given
        call = _Call(
            name, json.dumps([given.get(each) for each in FIELDS]) if has_rule(name) else ""
        )
        thread = self._threads.setdefault(
            f"{event.get('pid')} {event.get('tid')}", len(self._threads)
        )
        self.rows.extend(
            (thread, start, duration, self.calls.setdefault(call, len(self.calls)), number)
        )

    def nested(self) -> Iterator[tuple[int, int, float, float]]:
        """Yield each operator after the one that called it: its depth, call, duration and id."""
        rows = np.frombuffer(self.rows).reshape(-1, 5)
        ends: list[tuple[float, float]] = []
        for index in np.lexsort((-rows[:, 2], rows[:, 1], rows[:, 0])):
            thread, start, duration, call, number = rows[index].tolist()
            while ends and ends[-1] <= (thread, start):
                ends.pop()
            yield len(ends), int(call), duration, number
            ends.append((thread, start + duration))

    def span_ms(self) -> float:
        rows = np.frombuffer(self.rows).reshape(-1, 5)
        return float((rows[:, 1] + rows[:, 2]).max() - rows[:, 1].min()) / 1000


def read_trace(file: BufferedReader, size: int) -> Trace:
    """`size` is that of the file on disk, if it is known."""
    events = _read_events(file, size)
    if not events.rows:
        raise InputError(
            f"the trace has no operators, so it lacks the CPU activity; {HOW_TO_RECORD}"
        )
    if not events.has_shapes:
        raise InputError(f"the trace has no shapes; {HOW_TO_RECORD}")
    trace = _Attribution(events).trace()
    if not trace.entries:
        names = ", ".join(name for name, _ in Counter(trace.unused_ms).most_common(3))
        raise InputError(f"no operator of the trace has a driver; most of its time is in {names}")
    return trace


def _read_events(file: BufferedReader, size: int) -> _Events:
    events, too_large = _Events(), f"the trace is larger than the limit of {MOST_BYTES >> 30} GiB"
    if size > MOST_BYTES:
        raise InputError(too_large)
    if file.peek(len(_BOM)).startswith(_BOM):
        file.read(len(_BOM))
    try:
        for event in ijson.items(_Limited(file, too_large), "traceEvents.item", use_float=True):
            events.add(event)
    except InputError:
        raise
    except ijson.JSONError:
        cause = "the trace is cut short, or is no valid JSON"
        raise InputError(f"{cause}; let the export finish, or {HOW_TO_RECORD}") from None
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise InputError(f"an event is not one of torch.profiler; {HOW_TO_RECORD}") from None
    return events


class _Limited:
    """A compressed file or a pipe shows its size only while it is read."""

    def __init__(self, file: BufferedReader, message: str) -> None:
        self._file, self._message, self._left = file, message, MOST_BYTES

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self._left -= len(data)
        if self._left < 0:
            raise InputError(self._message)
        return data


class _Attribution:
    """Gives each operator's time to a problem, or to the operator's name."""

    def __init__(self, events: _Events) -> None:
        self._events, self._calls = events, list(events.calls)
        self._trace = Trace(is_of_gpu=bool(events.device_time), span_ms=events.span_ms())
        self._translations: dict[tuple[int, str], _Translation] = {}
        self._dtype = "f32"

    def trace(self) -> Trace:
        trace, events = self._trace, self._events
        # For each operator that is under way, what its own time goes to.
        owners: list[_Translation] = []
        for depth, call, duration, number in events.nested():
            del owners[depth:]
            if owners and owners[-1].entries:
                owner = owners[-1]
            else:
                owner = self._owner(call, is_transfer=number in events.transfers)
            if trace.is_of_gpu:
                self._add_time(owner, events.device_time.pop(number, 0))
            else:
                self._add_time(owner, duration)
                if owners:
                    self._add_time(owners[-1], -duration)
            owners.append(owner)
        if events.device_time:
            trace.count_unused(_OUTSIDE, sum(events.device_time.values()) / 1000)
        for name in [name for name, time in trace.unused_ms.items() if time <= 0]:
            del trace.unused[name], trace.unused_ms[name]
        return trace

    def _owner(self, call: int, is_transfer: bool) -> _Translation:
        """Count one call of an operator that lies in no problem's."""
        if is_transfer and self._calls[call].name == "aten::copy_":
            found = _Translation(unused_name=f"aten::copy_ ({_TRANSFER})")
        elif (call, self._dtype) in self._translations:
            found = self._translations[call, self._dtype]
        else:
            found = self._translations[call, self._dtype] = self._translated(self._calls[call])
        if not found.entries:
            self._trace.count_unused(found.unused_name)
        for entry in found.entries:
            entry.calls += 1
        self._dtype = found.dtype or self._dtype
        self._trace.assumptions.update(found.assumptions)
        return found

    def _translated(self, call: _Call) -> _Translation:
        if not call.arguments:
            return _Translation(unused_name=shorten(call.name, LONGEST_REASON))
        operator = Operator(call.name, Arguments(*json.loads(call.arguments)), self._dtype)
        try:
            problems = operator.problems()
        except InputError as error:
            return _Translation(unused_name=shorten(f"{call.name} ({error})", LONGEST_REASON))
        entries = tuple(map(self._trace.entry_of, problems))
        written = (each for each in problems[0].tensors().values() if each.role.is_written)
        dtype = max(written, key=lambda each: each.nbytes).dtype
        assumptions = tuple(dict.fromkeys(operator.assumptions))
        return _Translation(entries, assumptions, dtype=dtype if dtype in FLOATS else "")

    def _add_time(self, owner: _Translation, microseconds: float) -> None:
        """The passes of one operator share its time evenly."""
        for entry in owner.entries:
            entry.logged_ms += microseconds / 1000 / len(owner.entries)
        if not owner.entries:
            self._trace.unused_ms[owner.unused_name] += microseconds / 1000
