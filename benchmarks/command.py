"""Running benchpy as a user does."""

import subprocess
import sys
from tempfile import NamedTemporaryFile

import pandas as pd

BENCHPY = [sys.executable, "-P", "-m", "benchpy"]
RUNS = 3


def rows_of(words: str) -> pd.DataFrame:
    """Run benchpy, and return its CSV report."""
    with NamedTemporaryFile(suffix=".csv") as report:
        command = [*BENCHPY, *words.split(), f"--csv={report.name}"]
        if subprocess.run(command, stdout=subprocess.DEVNULL).returncode not in (0, 1):
            raise SystemExit(f"benchpy {words} did not run")
        return pd.read_csv(report.name)


def require_pass(words: str) -> None:
    """Exit unless `native` passes every case. oneDNN is timed despite its known faults."""
    rows = rows_of(f"{words} --mode=C" if words.startswith("net ") else f"--mode=C {words}")
    for command in rows.repro[rows.status != "PASSED"]:
        raise SystemExit(f"did not pass: {command}")


def print_table(rows: list[dict[str, str]]) -> None:
    """Print a Markdown table, ready for the manual."""
    header = list(rows[0])
    for cells in (header, ["---"] * len(header), *(row.values() for row in rows)):
        print("|", " | ".join(cells), "|")
    print(flush=True)
