"""One row per case and back end, on disk as soon as the case is done."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchpy.errors import InputError, quoted
from benchpy.harness.result import Result
from benchpy.reports.row import COLUMNS, Row
from benchpy.syntax.settings import RunOptions

# A spreadsheet runs a cell that starts with one of these. An apostrophe before it marks text,
# so a leading apostrophe gets one too.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")

Cell = str | int | float | None


@contextmanager
def csv_report(
    options: RunOptions, inputs: Iterable[str]
) -> Iterator[Callable[[list[Result]], None]]:
    """Yield the function that adds a case's results. `inputs` are files not to overwrite."""
    path = Path(options.csv)

    def write(rows: Iterable[Iterable[Cell]]) -> None:
        with _explained(path):
            csv.writer(file).writerows(map(_cell_text, each) for each in rows)
            file.flush()

    with _explained(path):
        if path.exists() and any(path.samefile(each) for each in inputs):
            raise InputError(f"--csv={quoted(path)}: this file is an input of the run")
        file = path.open("w", encoding="utf-8", newline="")
    try:
        write([COLUMNS])
        yield lambda results: write(vars(Row.of(result, options)).values() for result in results)
    finally:
        with _explained(path):
            file.close()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"--csv={quoted(path)}: cannot write the report: {error.strerror}"
        ) from error


def _cell_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return f"'{cell}" if cell.startswith(_NEEDS_APOSTROPHE) else cell
    if isinstance(cell, float):
        return f"{cell:.6g}"
    return "" if cell is None else str(cell)
