"""How much faster two threads convolve than one."""

from statistics import geometric_mean

import pandas as pd

from benchmarks.command import RUNS, print_table, require_pass, rows_of
from benchmarks.kernels import TIMING

# A layer with fewer operations per byte than this is limited by memory.
_COMPUTE_BOUND = 50


def report() -> None:
    print("### scaling\n")
    print_table([_row(algorithm) for algorithm in ("direct", "auto")])


def _row(algorithm: str) -> dict[str, str]:
    words = f"--threads=1,2 --conv --alg={algorithm} speed"
    require_pass(words)
    gains = pd.concat([_gains(rows_of(f"{TIMING} {words}")) for _ in range(RUNS)], axis=1).median(
        axis=1
    )
    return {
        "Algorithm": algorithm,
        "Compute-bound layers": str(len(gains)),
        "Two threads over one": f"{geometric_mean(gains):.2f}x",
        "Worst": f"{gains.min():.2f}x",
    }


def _gains(rows: pd.DataFrame) -> "pd.Series[float]":
    heavy = rows[rows.ops >= _COMPUTE_BOUND * rows.bytes]
    times = heavy.pivot(index="problem", columns="threads", values="time_min_ms")
    return times[1] / times[2]
