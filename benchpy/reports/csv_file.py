"""One row per case and back end, on disk as soon as the case is done."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchpy import __version__
from benchpy.errors import InputError, quoted
from benchpy.harness import machine
from benchpy.harness.result import Result
from benchpy.syntax.settings import RunOptions

COLUMNS = (
    *("problem", "driver", "name", "dir", "dt", "descriptor", "backend", "impl"),
    *("status", "reason", "error_ratio", "ops", "bytes"),
    *("time_min_ms", "time_median_ms", "time_spread", "samples", "setup_ms", "gflops", "gbps"),
    *("threads", "isa", "cpu", "seed", "fill", "version", "repro"),
)
# A spreadsheet runs a cell that starts with one of these. An apostrophe before it marks text,
# so a leading apostrophe gets one too.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")

Cell = str | int | float | None


def row(result: Result, options: RunOptions) -> dict[str, Cell]:
    problem, verdict, timing = result.case.problem, result.verdict, result.timing
    name = problem.shape.name
    wrong = f"errors:{verdict.errors} total:{verdict.total}" if verdict.errors else ""
    return {
        "problem": result.case.key,
        "driver": problem.driver,
        "name": name[1:-1] if len(name) > 1 and name[0] == name[-1] == '"' else name,
        "dir": problem.option_text("dir", "prop"),
        "dt": problem.option_text("dt", "cfg", "sdt", "ddt"),
        "descriptor": str(problem.shape),
        "backend": result.target.backend,
        "impl": verdict.impl,
        "status": verdict.status,
        "reason": " ".join(f"{verdict.reason} {wrong}".split()),
        "error_ratio": verdict.error_ratio,
        "ops": problem.ops(),
        "bytes": problem.bytes_moved(),
        "time_min_ms": timing.minimum if timing else None,
        "time_median_ms": timing.median if timing else None,
        "time_spread": timing.spread if timing else None,
        "samples": timing.samples if timing else None,
        "setup_ms": verdict.setup_ms,
        "gflops": result.gflops,
        "gbps": result.gbps,
        "threads": result.target.threads,
        "isa": result.target.isa,
        "cpu": machine.cpu_name(),
        "seed": options.seed,
        "fill": ",".join(options.fill),
        "version": __version__,
        "repro": result.command,
    }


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
        yield lambda results: write(row(result, options).values() for result in results)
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
