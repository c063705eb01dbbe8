"""Reads benchpy's CSV, even after a spreadsheet has saved it in its own format."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO

from benchpy.errors import InputError, quoted, suggestion
from benchpy.reports.records import without_apostrophe
from benchpy.reports.stored.cells import COUNTS, MEASURES, OTHER_NUMBERS, REQUIRED, TEXTS, Line

_KNOWN_COLUMNS = (*TEXTS, *COUNTS, *MEASURES)
_NEVER_EMPTY = ("problem", "status", "backend", "threads", "isa", "cpu", "repro", "format")
_HEADER = re.compile(r'(?:^|[\r\n]|([,;\t]))[ "]{0,9}problem[ "]{0,9}([,;\t]|$|[\r\n])', re.I)
# A number with thousands separators. With only one, as in 1,234 or 1.234, it could also be a
# fraction.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,'\u2019 \xa0\u202f])[0-9]{3}(\1[0-9]{3})*")


def recognises(text: str) -> bool:
    return bool(_HEADER.search(text))


def lines(text: str) -> Iterator[Line]:
    header = _HEADER.search(text)
    if not header:
        raise InputError("it has no column named problem, and is no benchdnn output either")
    delimiter = header[1] or header[2].strip("\r\n") or ","
    rows = list(_rows(text, delimiter))
    # Infer the file's decimal mark from the cells that are not ambiguous.
    marks = {_decimal_mark(row.cells.get(name, "")) for row in rows for name in MEASURES} - {""}
    marks = marks or {"," if delimiter == ";" else "."}
    for row in rows:
        numbers = {
            name: _with_decimal_point(row, name, marks)
            for name in COUNTS + MEASURES
            if name in row.cells
        }
        for name in OTHER_NUMBERS & row.cells.keys() if marks != {"."} else ():
            with suppress(InputError):
                numbers[name] = _with_decimal_point(row, name, marks)
        yield Line(row.number, {**row.cells, **numbers})


def _rows(text: str, delimiter: str) -> Iterator[Line]:
    """Yield the data rows. Skip titles, blank rows, and the repeated headers of joined shards."""
    reader = csv.reader(StringIO(text, newline=""), delimiter=delimiter, strict=True)
    header: list[str] = []
    try:
        for cells in reader:
            cells = [each.lstrip("\ufeff").strip() for each in cells]
            names, line = [each.lower() for each in cells], Line(reader.line_num, {})
            if "problem" in names and (not header or "time_min_ms" in names):
                header = _checked_header(names, line)
            elif header and any(cells):
                lacking = set(header[len(cells) :]).intersection(_NEVER_EMPTY)
                if lacking or any(cells[len(header) :]):
                    hint = "is the file cut short?" if lacking else "is a comma in a cell unquoted?"
                    raise line.error(f"{len(cells)} cells under {len(header)} headings; {hint}")
                named = zip(header, cells, strict=False)
                yield line._replace(cells={k: without_apostrophe(v) for k, v in named if k})
    except csv.Error as error:
        raise Line(reader.line_num, {}).error(f"{error}; is the file cut short?") from error
    if not header:
        raise InputError("it has no column named problem; is each whole row inside quotes?")


def _checked_header(names: list[str], line: Line) -> list[str]:
    for name in _KNOWN_COLUMNS:
        if names.count(name) > 1:
            raise line.error(f"two columns are named {name}")
        if name in REQUIRED and name not in names:
            near = suggestion(name, set(names) - {*_KNOWN_COLUMNS, "time_median_ms"})
            raise line.error(f"no column is named {name}{near.replace('did you mean', 'is it')}")
    return names


def _decimal_mark(cell: str) -> str:
    """Return the cell's decimal mark, or an empty string if it has none or it is ambiguous."""
    found = re.search(r"([.,])[0-9]*(?:[eE][-+]?[0-9]+)?\s*%?$", cell)
    return found[1] if found and not _GROUPED.fullmatch(cell) else ""


def _with_decimal_point(row: Line, column: str, marks: set[str]) -> str:
    cell = row.cells[column]
    if grouped := _GROUPED.fullmatch(cell):
        whole = cell.replace(grouped[1], "")
        if column in COUNTS or grouped[2] or grouped[1] not in ".,":
            return whole
        if marks != {grouped[1]}:
            raise row.error(
                f"{column} is {quoted(cell)}, which could be {cell.replace(',', '.')} or {whole}; "
                "save the file with one decimal mark and no thousands separators"
            )
        return cell.replace(",", ".")
    if column == "time_spread" and re.fullmatch(r"[0-9]+([.,][0-9]+)?\s*%", cell):
        return cell.replace(",", ".").removesuffix("%").strip() + "e-2"
    whole, mark, fraction = cell.rpartition(_decimal_mark(cell) or ".")
    if grouped := _GROUPED.fullmatch(whole):
        whole = whole.replace(grouped[1], "") if grouped[1] != mark else whole
    return f"{whole}.{fraction}" if mark else cell
