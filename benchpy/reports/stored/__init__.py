"""Reading reports back: benchpy's CSV and JSON Lines, and benchdnn's performance output."""

import re
from pathlib import Path

import pandas as pd

from benchpy.errors import InputError, quoted
from benchpy.reports.stored import perf_output, spreadsheet
from benchpy.reports.stored.cells import Line, frame_of, json_lines
from benchpy.text import read_text

LARGEST_REPORT = 512 << 20
NO_CASE = "the report holds no case"

# What copying from a terminal or a chat adds: colour codes, and the fences of a code block.
_DECORATION = re.compile(r"\x1b\[[0-9;]*[mK]|^```\w*(?=\r?$)", re.M)


def read(path: str) -> pd.DataFrame:
    """Read a report, which must have a row."""
    rows, _ = read_with_lines(path)
    if rows.empty:
        raise InputError(f"{quoted(path)}: {NO_CASE}")
    return rows


def read_with_lines(path: str) -> tuple[pd.DataFrame, list[Line]]:
    """A report's checked rows, and all the cells of each. Missing numbers are NaN, and missing
    texts empty. The column `is_benchdnn` says whether it looks like the output of benchdnn itself.
    """
    try:
        text = text_of(path)
        lines = lines_of(text)
        return frame_of(lines).assign(is_benchdnn=_is_benchdnn(text)), lines
    except InputError as error:
        raise InputError(f"{quoted(path)}: {error}") from None


def text_of(path: str | Path, whole_lines: bool = False) -> str:
    return _DECORATION.sub("", read_text(str(path), "report", LARGEST_REPORT, whole_lines))


def lines_of(text: str) -> list[Line]:
    if _is_json(text):
        return list(json_lines(text))
    if perf_output.recognises(text):
        return list(perf_output.lines(text))
    return list(spreadsheet.lines(text)) if text.strip() else []


def is_report(text: str) -> bool:
    return _is_json(text) or perf_output.recognises(text) or spreadsheet.recognises(text)


def benchdnn_note(path: str) -> str:
    """The caveat for setting benchdnn's times beside benchpy's."""
    return (
        f"{path} looks like benchdnn's output. benchdnn times other data, with denormals flushed "
        "to zero, so a kernel that meets denormals is slower under benchpy"
    )


def _is_benchdnn(text: str) -> bool:
    return not _is_json(text) and perf_output.recognises(text) and not perf_output.is_ours(text)


def _is_json(text: str) -> bool:
    """Whether it is JSON of any form, so that an array or a comment gets a fitting message."""
    return bool(re.match(r"\s*(?:(?:#|//).*\n\s*){0,9}(?:\[\s*)?\{", text))
