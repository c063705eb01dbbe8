"""Flat records as CSV and as JSON Lines."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from math import isfinite

from benchpy.reports.files import ReportFile

# A spreadsheet runs a cell that starts with one of these. An apostrophe before it marks text,
# so a leading apostrophe gets one too.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")

Cell = str | int | float | None
Record = Mapping[str, Cell]


class RecordFiles:
    """The files of `--csv` and `--json`, as far as they were asked for."""

    def __init__(self, files: Mapping[str, ReportFile], columns: Sequence[str]) -> None:
        self._csv, self._json = files.get("csv"), files.get("json")
        if self._csv:
            self._csv.append(_csv_lines([columns]))

    def add(self, records: Sequence[Record]) -> None:
        if self._csv:
            self._csv.append(_csv_lines(each.values() for each in records))
        if self._json:
            self._json.append("".join(map(_json_line, records)))


def without_apostrophe(cell: str) -> str:
    """The text that a CSV cell was written for."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(_NEEDS_APOSTROPHE) else cell


def _csv_lines(rows: Iterable[Iterable[Cell]]) -> str:
    text = StringIO()
    csv.writer(text).writerows(map(_cell_text, each) for each in rows)
    return text.getvalue()


def _cell_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return f"'{cell}" if cell.startswith(_NEEDS_APOSTROPHE) else cell
    if isinstance(cell, float):
        return f"{cell:.6g}"
    return "" if cell is None else str(cell)


def _json_line(record: Record) -> str:
    """JSON has no infinity."""
    infinite = (k for k, cell in record.items() if isinstance(cell, float) and not isfinite(cell))
    return json.dumps({**record, **dict.fromkeys(infinite)}) + "\n"
