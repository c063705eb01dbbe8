"""Reads a whole log, collects its problems, and counts the exec lines that cannot be used."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from io import TextIOWrapper
from textwrap import shorten
from typing import BinaryIO, NamedTuple

from benchpy.errors import InputError
from benchpy.replay.lines import Call, exec_parts, read_call
from benchpy.replay.problems import translate
from benchpy.replay.workload import LONGEST_REASON, Entry, Workload

LONGEST_LINE = 16 << 20
# Every damaged line could give a different reason, so the number of reasons is capped.
MOST_REASONS = 50
HOW_TO_RECORD = "record one with: ONEDNN_VERBOSE=1 python app.py > app.log"

_ONLY_ONEDNN = (
    "A log shows only the work that went through oneDNN, which may be a small part of a model's "
    "time. For all of a PyTorch model, replay a trace of torch.profiler."
)
_OTHER_REASONS = "other reasons"
_NO_TIME = "a time of 0 where the line has none, and that its sizes are not cut short"
_CACHED_CALLS = 1 << 16


class _Lookup(NamedTuple):
    """The result of translating a call: its entry, or the reason why it has none."""

    entry: Entry | None
    assumptions: tuple[str, ...] = ()
    reason: str = ""


@dataclass
class Log(Workload):
    title = "The problems of a oneDNN verbose log, ranked by the time that all their calls took."
    unused_title = "unused lines"

    lines: int = 0
    # For each reason why exec lines are unused, the number of the first such line.
    first_lines: dict[str, int] = field(default_factory=dict)
    has_nul: bool = False

    def add_lines(self, lines: Iterable[str]) -> None:
        look_up = lru_cache(_CACHED_CALLS)(self._look_up)
        for line in lines:
            self.lines += 1
            self.has_nul |= "\0" in line
            for part in exec_parts(line):
                try:
                    call, milliseconds = read_call(part)
                except InputError as error:
                    self._count_unused(str(error))
                    continue
                entry, assumptions, reason = look_up(call)
                if not entry:
                    self._count_unused(reason, milliseconds or 0.0)
                    continue
                entry.calls += 1
                entry.logged_ms += milliseconds or 0.0
                if milliseconds is None:
                    self.assumptions[_NO_TIME] += 1
                for each in assumptions:
                    self.assumptions[each] += 1

    def account(self) -> Iterator[str]:
        used = sum(each.calls for each in self.entries.values())
        yield (
            f"exec lines:{used + self.unused.total()} used:{used} "
            f"unused:{self.unused.total()} problems:{len(self.entries)}"
        )
        for reason, count in self.unused.most_common():
            time = f"{ms:g} ms, " if (ms := self.unused_ms[reason]) else ""
            yield f"unused:{count} ({time}first on line {self.first_lines[reason]}): {reason}"
        yield from super().account()
        yield _ONLY_ONEDNN

    def _look_up(self, call: Call) -> _Lookup:
        try:
            problem, assumptions = translate(call)
        except InputError as error:
            return _Lookup(None, reason=shorten(str(error), LONGEST_REASON))
        return _Lookup(self.entry_of(problem), assumptions)

    def _count_unused(self, reason: str, milliseconds: float = 0.0) -> None:
        if reason not in self.unused and len(self.unused) >= MOST_REASONS:
            reason = _OTHER_REASONS
        self.count_unused(reason, milliseconds)
        self.first_lines.setdefault(reason, self.lines)


def read_log(file: BinaryIO) -> Log:
    """Read a log. Raise InputError unless it holds at least one usable problem."""
    log = Log()
    log.add_lines(_lines(file))
    if not log.entries:
        raise InputError(f"{_why_empty(log)}; {HOW_TO_RECORD} (MKLDNN_VERBOSE for old versions)")
    return log


def _lines(file: BinaryIO) -> Iterator[str]:
    """Yield the lines. Invalid UTF-8 is tolerated: the application's own output may contain it."""
    text = TextIOWrapper(file, encoding="utf-8", errors="replace")
    while line := text.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise InputError(f"a line is longer than the limit of {LONGEST_LINE >> 20} MiB")
        yield line


def _why_empty(log: Log) -> str:
    if log.unused:
        reasons = (f"{count}: {reason}" for reason, count in log.unused.most_common(3))
        return f"none of its {log.unused.total()} exec lines is usable ({'; '.join(reasons)})"
    if log.has_nul:
        return "the log is binary, compressed or UTF-16, not UTF-8 text"
    return "it holds no exec line of oneDNN's"
