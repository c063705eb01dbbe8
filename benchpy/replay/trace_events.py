"""Streams a trace of torch.profiler, and keeps what a replay needs of its events."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from io import BufferedReader
from math import isfinite
from typing import Any, NamedTuple

import ijson
import msgspec
import numpy as np

from benchpy.errors import InputError
from benchpy.replay.trace_arguments import FIELDS
from benchpy.replay.trace_operators import HAVE_PACKED_WEIGHTS, has_rule

MOST_BYTES = 4 << 30
HOW_TO_RECORD = (
    "run the model under `with torch.profiler.profile(record_shapes=True) as p:`, and then call "
    'p.export_chrome_trace("trace.json")'
)

_OPERATOR, _DEVICE_WORK, _LAUNCH = range(3)
# By an event's category. The last names of each kind are those of 2022 and before.
_KINDS = dict.fromkeys(("cpu_op", "operator"), _OPERATOR)
_KINDS |= dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset"), _DEVICE_WORK)
_KINDS |= dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), _LAUNCH)
_ALLOCATION = "aten::empty"
_BOM = b"\xef\xbb\xbf"


class Call(NamedTuple):
    """An operator with its arguments, as JSON. Only operators that have a rule keep those."""

    name: str
    arguments: bytes = b""
    # For an allocation, its sizes. For an operator with packed weights, those of its result.
    sizes: str = ""


class Events:
    """What is kept of a trace: about 50 bytes for each operator."""

    def __init__(self) -> None:
        self.calls: dict[Call, int] = {}
        self.has_shapes = False
        # A row for each operator: its thread, start, duration, number in `calls`, and its id.
        self.rows = array("d")
        # Microseconds on the device, by the id of the operator that launched the work.
        self.device_time: dict[float, float] = defaultdict(float)
        self.transfers: set[float] = set()
        self.marked_steps = 0
        # The number of look-ups in embeddings of each shape.
        self.embeddings = Counter[str]()
        self._threads: dict[tuple[str, str], int] = {}
        # A row for each launch: its thread, its start, and the id that it shares with its kernel.
        self._launches = array("d")
        # Above 0 if most kernels have the id of their launch, and not that of their operator.
        self._votes_for_launches = 0

    def add(self, event: dict[str, Any]) -> None:
        category = str(event.get("cat", "")).lower()
        kind, name = _KINDS.get(category), str(event.get("name"))
        self.marked_steps += name.startswith("ProfilerStep#") and not category.startswith("gpu")
        if kind is None or event.get("ph") != "X":
            return
        given, start, duration = event.get("args", {}), float(event["ts"]), float(event["dur"])
        if not (isfinite(start + duration) and duration >= 0):
            return  # An operator that had not ended when the profiler stopped.
        correlation = float(given.get("correlation", -1))
        number = float(given.get("External id", correlation))
        if kind == _DEVICE_WORK:
            self.device_time[number] += duration
            self._votes_for_launches += 1 if number == correlation else -1
            if "HtoD" in name or "DtoH" in name:
                self.transfers.add(number)
            return
        place = str(event.get("pid")), str(event.get("tid"))
        thread = self._threads.setdefault(place, len(self._threads))
        if kind == _LAUNCH:
            self._launches.extend((thread, start, correlation))
        else:
            self.rows.extend(
                (thread, start, duration, self._number(self._call(name, given)), number)
            )

    def finish(self) -> None:
        if self._launches and self._votes_for_launches > 0:
            self._give_kernels_to_operators()
        if any(each.name in HAVE_PACKED_WEIGHTS for each in self.calls):
            self._find_results()

    def nested(self) -> Iterator[tuple[int, int, int, float, float]]:
        """Each operator after the one that called it: its depth, row, call, duration and id."""
        rows = self._table()
        ends: list[tuple[float, float]] = []
        for index in np.lexsort((-rows[:, 2], rows[:, 1], rows[:, 0])):
            thread, start, duration, call, number = rows[index].tolist()
            while ends and ends[-1] <= (thread, start):
                ends.pop()
            yield len(ends), index, int(call), duration, number
            ends.append((thread, start + duration))

    def span_ms(self) -> float:
        rows = self._table()
        return float((rows[:, 1] + rows[:, 2]).max() - rows[:, 1].min()) / 1000

    def _table(self) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.rows).reshape(-1, 5)

    def _number(self, call: Call) -> int:
        return self.calls.setdefault(call, len(self.calls))

    def _call(self, name: str, given: dict[str, Any]) -> Call:
        self.has_shapes |= FIELDS[0] in given
        if has_rule(name):
            return Call(name, msgspec.json.encode([given.get(each) for each in FIELDS]))
        if name == _ALLOCATION and given.get(FIELDS[3]):
            return Call(name, sizes=str(given[FIELDS[3]][0]))
        if name == "aten::embedding" and given.get(FIELDS[0]):
            self.embeddings[str(given[FIELDS[0]][0])] += 1
        return Call(name)

    def _give_kernels_to_operators(self) -> None:
        """A kernel belongs to the innermost operator that was under way when it was launched."""
        count, threads = len(self.rows) // 5, set(self._table()[:, 0].tolist())
        for thread, start, correlation in np.frombuffer(self._launches).reshape(-1, 3).tolist():
            # Some versions number the thread of a launch in another way than that of an operator.
            self.rows.extend(
                (thread if thread in threads else min(threads), start, 0, -1, correlation)
            )
        by_launch, transfers = self.device_time, self.transfers
        self.device_time, self.transfers = defaultdict(float), set()
        under_way: list[int] = []
        for depth, index, call, _, correlation in self.nested():
            del under_way[depth:]
            if call < 0 and under_way and correlation in by_launch:
                self.device_time[under_way[-1]] += by_launch.pop(correlation)
                self.transfers.update(under_way[-1:] * (correlation in transfers))
            under_way.append(index)
        del self.rows[5 * count :]
        self._table()[:, 4] = np.arange(count)
        if by_launch:
            self.device_time[-1] = sum(by_launch.values())

    def _find_results(self) -> None:
        """The trace has no shape for packed weights, but the result is the first allocation."""
        calls, rows, waiting = list(self.calls), self._table(), None
        for depth, index, number, _, _ in self.nested():
            if calls[number].name in HAVE_PACKED_WEIGHTS:
                waiting = depth, index, calls[number]
            elif waiting and depth <= waiting[0]:
                waiting = None
            elif waiting and calls[number].sizes:
                rows[waiting[1], 3] = self._number(waiting[2]._replace(sizes=calls[number].sizes))
                waiting = None


def read_events(file: BufferedReader, size: int) -> Events:
    """`size` is that of the file on disk, if it is known."""
    events, too_large = Events(), f"the trace is larger than the limit of {MOST_BYTES >> 30} GiB"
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
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise InputError(f"an event is not one of torch.profiler; {HOW_TO_RECORD}") from None
    if not events.rows:
        cause = "the trace has no operators, so it lacks the CPU activity"
        raise InputError(f"{cause}; {HOW_TO_RECORD}")
    if not events.has_shapes:
        raise InputError(f"the trace has no shapes; {HOW_TO_RECORD}")
    events.finish()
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
