"""Validates the cells of a stored report in any format, and builds a table from them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import StringIO
from math import inf, nan
from typing import NamedTuple
from unicodedata import normalize

import pandas as pd

from benchpy.errors import InputError, quoted, suggestion
from benchpy.reports.records import Cell, Record
from benchpy.results.result import STATUSES
from benchpy.results.row import FORMAT, NUMBERS

REQUIRED = ("problem", "status", "time_min_ms")
TEXTS = (
    *("problem", "name", "backend", "impl", "status", "reason", "isa", "cpu", "repro"),
    *("warning", "libraries", "run", "approximate"),
)
COUNTS = (
    "ops",
    "bytes",
    "threads",
    "format",
    "calls",
    "shard",
    "shards",
    "cases",
    "case",
    "case_rows",
)
MEASURES = ("time_min_ms", "time_spread", "logged_ms", "share")
# These are only copied when reports are merged, so they are not checked.
OTHER_NUMBERS = {*NUMBERS, "baseline_ms", "speedup"} - {*COUNTS, *MEASURES}

# The range of plausible times: from a picosecond to about 30 years.
_SHORTEST_MS, _LONGEST_MS = 1e-9, 1e12


class Line(NamedTuple):
    number: int
    # The cells by column name. Numbers use a decimal point, not a comma.
    cells: Mapping[str, str]

    def error(self, cause: str) -> InputError:
        return InputError(f"line {self.number}: {cause}")


def json_lines(text: str) -> Iterator[Line]:
    for number, line in enumerate(StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            cells = {k: "" if v is None else str(v) for k, v in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError) as error:
            cause = "it is not one whole JSON object; --json writes one on each line"
            raise Line(number, {}).error(cause) from error
        for name in (each for each in REQUIRED if each not in cells):
            raise Line(number, cells).error(f"it has no {name}")
        yield Line(number, cells)


def frame_of(lines: Sequence[Line]) -> pd.DataFrame:
    columns = list(dict.fromkeys([*TEXTS, *COUNTS, *MEASURES]))
    return pd.DataFrame(map(_checked, lines), columns=columns)


def record_of(line: Line) -> Record:
    """All cells of a line that `frame_of` has accepted, with the numbers as numbers."""
    return {name: _typed(name, text) for name, text in line.cells.items()}


def _typed(column: str, text: str) -> Cell:
    if column in OTHER_NUMBERS or column in COUNTS or column in MEASURES:
        with suppress(ValueError):
            return int(text) if text.isdecimal() else float(text) if text else None
    return text


def _checked(line: Line) -> dict[str, str | float]:
    texts = {name: " ".join(line.cells.get(name, "").split()) for name in TEXTS}
    # Some systems save an accented letter as two characters, and the rows must still match.
    texts |= {name: normalize("NFC", texts[name]) for name in ("problem", "name", "backend")}
    if not texts["problem"] or not texts["status"]:
        raise line.error("it lacks a problem or a status; remove any row of totals or notes")
    if (version := _number(line, "format")) > FORMAT:
        raise line.error(f"format {version:g} is newer than this benchpy's {FORMAT}; upgrade it")
    numbers = {name: _number(line, name) for name in (*COUNTS, *MEASURES)}
    status, time, threads = texts["status"].upper(), numbers["time_min_ms"], numbers["threads"]
    if status not in STATUSES:
        raise line.error(f"{quoted(status)} is no status{suggestion(status, STATUSES)}")
    if time < _SHORTEST_MS or time > _LONGEST_MS:
        hint = "; did a spreadsheet round it?" if time == 0 else ""
        raise line.error(f"a time_min_ms of {time:g} cannot be right{hint}")
    # The thread count is kept as text, because it labels a run as the instruction set does.
    labels = {"isa": texts["isa"].lower(), "threads": f"{threads:g}" if threads > 0 else ""}
    return {**texts, **numbers, **labels, "status": status}


def _number(line: Line, column: str) -> float:
    if not (text := line.cells.get(column, "").strip()):
        return nan
    try:
        if 0 <= (number := float(text)) < inf:
            return number
    except ValueError:
        pass
    raise line.error(f"{column} is {quoted(text)}, not a number from 0 up")
