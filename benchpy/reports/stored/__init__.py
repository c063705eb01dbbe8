"""Reading reports back: benchpy's CSV and JSON Lines, and benchdnn's performance output."""

from collections.abc import Iterator

import pandas as pd

from benchpy.errors import InputError, quoted
from benchpy.reports.stored import perf_output, spreadsheet
from benchpy.reports.stored.cells import Line, frame_of, json_lines
from benchpy.text import read_text

LARGEST_REPORT = 512 << 20


def read(path: str) -> pd.DataFrame:
    """Read a report, which must have a row. Missing numbers are NaN, and missing texts empty."""
    try:
        text = read_text(path, "report", LARGEST_REPORT)
        if not (lines := list(_lines(text)) if text.strip() else []):
            raise InputError("the report holds no case")
        return frame_of(lines)
    except InputError as error:
        raise InputError(f"{quoted(path)}: {error}") from None


def _lines(text: str) -> Iterator[Line]:
    if text.lstrip().startswith("{"):
        return json_lines(text)
    if perf_output.recognises(text):
        return perf_output.lines(text)
    return spreadsheet.lines(text)
