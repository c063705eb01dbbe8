"""Reads a whole log, collects its problems, and counts the exec lines that cannot be used."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from io import TextIOWrapper
from math import gcd
from textwrap import shorten
from typing import BinaryIO, NamedTuple

from benchpy.errors import InputError
from benchpy.replay.lines import Call, exec_parts, read_call
from benchpy.replay.problems import translate
from benchpy.replay.workload import LONGEST_REASON, Amount, Entry, Workload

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
    # The lines that omit each combination of values.
    _amounts: dict[tuple[str, ...], Amount] = field(default_factory=dict)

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
                assumptions += (_NO_TIME,) * (milliseconds is None)
                if assumptions not in self._amounts:
                    self._amounts[assumptions] = self.amount_for("", [], assumptions)
                amount = self._amounts[assumptions]
                amount.calls += 1
                amount.ms += milliseconds or 0.0
                entry.calls += 1
                entry.operators += 1
                entry.logged_ms += milliseconds or 0.0

    def account(self) -> Iterator[str]:
        used, unused = sum(each.calls for each in self.entries.values()), self.unused_counts()
        yield (
            f"exec lines:{used + unused.total()} used:{used} "
            f"unused:{unused.total()} problems:{len(self.entries)}"
        )
        yield from super().account()
        for reason, count in unused.most_common():
            time = f"{ms:g} ms, " if (ms := self.unused[reason].ms) else ""
            yield f"unused:{count} ({time}first on line {self.first_lines[reason]}): {reason}"
        for assumption, count in self.assumptions().most_common():
            yield f"assumed for {count} of the calls: {assumption}"
        yield _ONLY_ONEDNN

    def unused_counts(self) -> Counter[str]:
        return Counter({reason: each.calls for reason, each in self.unused.items()})

    def assumptions(self) -> Counter[str]:
        """For each value that the log omits, the number of calls for which it was assumed."""
        found = Counter[str]()
        for assumptions, amount in self._amounts.items():
            found.update(dict.fromkeys(assumptions, amount.calls))
        return found

    def why_not_strict(self) -> str:
        """No log has the values that are assumed, so those are no reason."""
        return "an exec line was not used" if self.unused else ""

    def steps(self, weights_calls: Counter[object]) -> int:
        """A log is of a whole program, which as a rule repeats its model."""
        return gcd(*weights_calls.values())

    def _look_up(self, call: Call) -> _Lookup:
        try:
            problem, assumptions = translate(call)
        except InputError as error:
            return _Lookup(None, reason=shorten(str(error), LONGEST_REASON))
        entry = self.entry_of(problem)
        entry.notes.update(assumptions)
        return _Lookup(entry, assumptions)

    def _count_unused(self, reason: str, milliseconds: float = 0.0) -> None:
        if reason not in self.unused and len(self.unused) >= MOST_REASONS:
            reason = _OTHER_REASONS
        amount = self.unused.setdefault(reason, Amount())
        amount.calls += 1
        amount.ms += milliseconds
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
        counts = log.unused_counts()
        reasons = (f"{count}: {reason}" for reason, count in counts.most_common(3))
        return f"none of its {counts.total()} exec lines is usable ({'; '.join(reasons)})"
    if log.has_nul:
        return "the log is binary, compressed or UTF-16, not UTF-8 text"
    return "it holds no exec line of oneDNN's"
