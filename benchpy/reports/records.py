"""Flat records as CSV and as JSON Lines."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from math import isfinite

from benchpy.reports.files import ReportFile

# A spreadsheet treats a cell that starts with one of these as a formula, unless an apostrophe comes
# first. Text that starts with an apostrophe gets one too, so that it can be read back.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")

RECORD_OPTIONS = ("csv", "json")

Cell = str | int | float | None
Record = Mapping[str, Cell]
# The rows of each case, by its number.
CaseRecords = Mapping[int, Sequence[Record]]


class RecordFiles:
    """Writes the `--csv` and `--json` files, whichever were requested."""

    def __init__(
        self,
        files: Mapping[str, ReportFile],
        columns: Sequence[str],
        kept: Mapping[str, Sequence[Record]] | None = None,
    ) -> None:
        """A file begins with its `kept` records. They replace its old contents in one write, and
        as a rule with the same bytes, so a run that is killed just then loses nothing."""
        self._files = {option: files[option] for option in RECORD_OPTIONS if option in files}
        self._columns = columns
        for option, file in self._files.items():
            header = _csv_lines([columns]) if option == "csv" else ""
            file.append(header + self._text(option, kept[option] if kept else ()))

    def add(self, records: Sequence[Record]) -> None:
        for option, file in self._files.items():
            file.append(self._text(option, records))

    def _text(self, option: str, records: Sequence[Record]) -> str:
        if option == "csv":
            return _csv_lines(map(each.get, self._columns) for each in records)
        return "".join(_json_line({n: each.get(n) for n in self._columns}) for each in records)


def without_apostrophe(cell: str) -> str:
    """Remove the apostrophe that was added to protect a CSV cell."""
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
    """Format one record. JSON has no infinity or NaN, so those become null."""
    infinite = (k for k, cell in record.items() if isinstance(cell, float) and not isfinite(cell))
    return json.dumps({**record, **dict.fromkeys(infinite)}) + "\n"
