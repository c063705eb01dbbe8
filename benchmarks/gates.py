"""Measures how often the gate is right, and how much two separate runs of one kernel differ."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile
from time import perf_counter

import pandas as pd

from benchmarks.command import BENCHPY, print_table, rows_of

_PROBLEMS = str(Path(__file__).with_name("gate_problems"))
_SLOWED = str(Path(__file__).with_name("slowed.py"))
_SLOWED_NAME = "inception"
# Busy, then idle, for up to two seconds each.
_BURSTS = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.2, 2)
    while time.monotonic() < end: pass
    time.sleep(random.uniform(0.2, 2))
"""
# The slowdown in percent, whether another process takes CPU, and the number of runs.
_TRIALS = ((0, False, 10), (0, True, 10), (10, False, 20), (30, False, 5), (30, True, 10))
_UNPAIRED_RUNS = 20


def report() -> None:
    print("### gate\n")
    print_table([_row(*each) for each in _TRIALS])


def report_noise() -> None:
    runs = [rows_of(_PROBLEMS).set_index("problem").time_min_ms for _ in range(_UNPAIRED_RUNS)]
    changes = pd.concat([(new / old - 1).abs() for old in runs for new in runs if new is not old])
    print("### unpaired\n")
    shares = {"Median": 0.5, "95th percentile": 0.95, "99th percentile": 0.99, "Largest": 1}
    print_table([{name: f"{changes.quantile(share):.1%}" for name, share in shares.items()}])


def _row(percent: int, has_bursts: bool, runs: int) -> dict[str, str]:
    counts, seconds = Counter[str](), []
    for _ in range(runs):
        start = perf_counter()
        with _bursts() if has_bursts else nullcontext():
            cases = _gate(percent)
        seconds.append(perf_counter() - start)
        is_slowed = (cases["name"] == _SLOWED_NAME) & (percent > 0)
        is_blamed = cases.verdict.isin(["slower", "failed"])
        counts["Caught"] += any(is_blamed & is_slowed)
        counts["False alarms"] += any(is_blamed & ~is_slowed)
        counts["With an inconclusive case"] += any(cases.verdict == "inconclusive")
    return {
        "Slowdown": f"{percent}%" if percent else "none",
        "Machine": "bursts" if has_bursts else "quiet",
        "Runs": str(runs),
        **{name: str(count) for name, count in counts.items()},
        "Median, s": f"{median(seconds):.0f}",
        "Longest, s": f"{max(seconds):.0f}",
    }


def _gate(percent: int) -> pd.DataFrame:
    environment = os.environ | {"SLOWED_NAME": _SLOWED_NAME, "SLOWED_PERCENT": str(percent)}
    with NamedTemporaryFile(suffix=".csv") as report:
        words = ["native", _SLOWED if percent else "native", f"--csv={report.name}", _PROBLEMS]
        subprocess.run([*BENCHPY, "gate", *words], stdout=subprocess.DEVNULL, env=environment)
        return pd.read_csv(report.name)


@contextmanager
def _bursts() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _BURSTS]) as process:
        try:
            yield
        finally:
            process.kill()
