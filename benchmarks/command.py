"""Running benchpy as a user does."""

import subprocess
import sys
from tempfile import NamedTemporaryFile

import pandas as pd

BENCHPY = [sys.executable, "-P", "-m", "benchpy"]
RUNS = 3


def rows_of(words: str, all_pass: bool = True) -> pd.DataFrame:
    """The CSV of a run. A native case that does not pass has no speed worth reporting."""
    with NamedTemporaryFile(suffix=".csv") as report:
        subprocess.run(
            [*BENCHPY, f"--csv={report.name}", *words.split()], stdout=subprocess.DEVNULL
        )
        rows = pd.read_csv(report.name)
    wrong = rows[(rows.backend == "native") & (rows.status != "PASSED")]
    wrong = wrong if all_pass else wrong[wrong.status == "FAILED"]
    if len(wrong):
        raise RuntimeError(f"did not pass: {wrong.repro.iloc[0]}")
    return rows


def print_table(rows: list[dict[str, str]]) -> None:
    """In Markdown, ready for the manual."""
    header = list(rows[0])
    for cells in (header, ["---"] * len(header), *(row.values() for row in rows)):
        print("|", " | ".join(cells), "|")
    print(flush=True)
