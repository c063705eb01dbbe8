"""Reads a whole log, collects its problems, and counts the exec lines that cannot be used."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from textwrap import shorten
from typing import NamedTuple

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, quoted
from benchpy.replay.lines import Call, exec_parts, read_call
from benchpy.replay.problems import translate
from benchpy.text import STANDARD_INPUT

LONGEST_LINE = 16 << 20
MOST_PROBLEMS = 100_000
# Every damaged line could give a different reason, so the number of reasons is capped.
MOST_REASONS = 50
HOW_TO_RECORD = "record one with: ONEDNN_VERBOSE=1 python app.py > app.log"

_OTHER_REASONS = "other reasons"
_NO_TIME = "a time of 0 where the line has none, and that its sizes are not cut short"
_LONGEST_REASON = 200
_CACHED_CALLS = 1 << 16


@dataclass
class LogEntry:
    """A distinct problem in the log, with its number of calls and their total time."""

    problem: Problem
    calls: int = 0
    logged_ms: float = 0.0


class _Lookup(NamedTuple):
    """The result of translating a call: its entry, or the reason why it has none."""

    entry: LogEntry | None
    assumptions: tuple[str, ...] = ()
    reason: str = ""


@dataclass
class Log:
    lines: int = 0
    # For each reason why exec lines are unused: their count, their time where it can be read, and
    # the number of the first such line.
    unused: Counter[str] = field(default_factory=Counter)
    unused_ms: dict[str, float] = field(default_factory=dict)
    first_lines: dict[str, int] = field(default_factory=dict)
    assumptions: Counter[str] = field(default_factory=Counter)
    entries: dict[str, LogEntry] = field(default_factory=dict)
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
        for assumption, count in self.assumptions.most_common():
            yield f"assumed for {count} of the calls: {assumption}"

    def _look_up(self, call: Call) -> _Lookup:
        try:
            problem, assumptions = translate(call)
        except InputError as error:
            return _Lookup(None, reason=shorten(str(error), _LONGEST_REASON))
        entry = self.entries.setdefault(str(problem), LogEntry(problem))
        if len(self.entries) > MOST_PROBLEMS:
            raise InputError(f"more distinct problems than the limit of {MOST_PROBLEMS:,}")
        return _Lookup(entry, assumptions)

    def _count_unused(self, reason: str, milliseconds: float = 0.0) -> None:
        if reason not in self.unused and len(self.unused) >= MOST_REASONS:
            reason = _OTHER_REASONS
        self.unused[reason] += 1
        self.unused_ms[reason] = self.unused_ms.get(reason, 0) + milliseconds
        self.first_lines.setdefault(reason, self.lines)


def read_log(path: str) -> Log:
    """Read a log. Raise InputError unless it holds at least one usable problem."""
    log = Log()
    try:
        log.add_lines(_lines(path))
        if not log.entries:
            raise InputError(
                f"{_why_empty(log)}; {HOW_TO_RECORD} (MKLDNN_VERBOSE for old versions)"
            )
    except InputError as error:
        raise InputError(f"{quoted(path)}: {error}") from None
    return log


def ranked(entries: Iterable[LogEntry]) -> list[LogEntry]:
    """Merge the entries of equal problems, and rank them by logged time, and then by calls."""
    merged: dict[str, LogEntry] = {}
    for each in entries:
        total = merged.setdefault(str(each.problem), LogEntry(each.problem))
        total.calls += each.calls
        total.logged_ms += each.logged_ms
    return sorted(merged.values(), key=lambda each: (-each.logged_ms, -each.calls))


def _lines(path: str) -> Iterator[str]:
    """Yield the lines. Invalid UTF-8 is tolerated: the application's own output may contain it."""
    source = 0 if path == STANDARD_INPUT else path
    try:
        with open(source, encoding="utf-8", errors="replace", closefd=source != 0) as file:
            while line := file.readline(LONGEST_LINE + 1):
                if len(line) > LONGEST_LINE:
                    raise InputError(f"a line is longer than the limit of {LONGEST_LINE >> 20} MiB")
                yield line
    except OSError as error:
        raise InputError(f"cannot read the log: {error.strerror}") from error


def _why_empty(log: Log) -> str:
    if log.unused:
        reasons = (f"{count}: {reason}" for reason, count in log.unused.most_common(3))
        return f"none of its {log.unused.total()} exec lines is usable ({'; '.join(reasons)})"
    if log.has_nul:
        return "the log is binary, compressed or UTF-16, not UTF-8 text"
    return "it holds no exec line of oneDNN's"
