"""Convolution's backward-data pass as training meets it.

Training changes the weights at every step, so their transform belongs in the time. It never needs
the gradient of an image, so first layers do not count.
"""

from statistics import geometric_mean

import pandas as pd

from benchmarks.command import RUNS, print_table, require_pass, rows_of
from benchmarks.kernels import TIMING


def report() -> None:
    print("### training\n")
    print_table([row for algorithm in ("direct", "auto") for row in _rows(algorithm)])


def _rows(algorithm: str) -> list[dict[str, str]]:
    words = f"--conv --alg={algorithm} --dir=BWD_D --wtag=any,abx speed"
    require_pass(words)
    runs = pd.concat(
        _ratios(rows_of(f"--backend=native,onednn {TIMING} {words}")) for _ in range(RUNS)
    )
    ratios = runs.groupby(level=0).median()
    later = ratios[~ratios.index.str.contains("ic3ih")]
    return [
        {"Algorithm": algorithm, "Layers": name}
        | {
            str(weights): f"{geometric_mean(each[weights]):.2f}x ({each[weights].min():.2f}x)"
            for weights in each
        }
        for name, each in (("all", ratios), ("without the first", later))
    ]


def _ratios(rows: pd.DataFrame) -> pd.DataFrame:
    """oneDNN always gets its own layout, untimed: with plain weights it falls back to slow code."""
    rows = rows.assign(is_plain=rows.problem.str.contains("--wtag=abx"))
    times = rows.pivot(index="descriptor", columns=["backend", "is_plain"], values="time_min_ms")
    theirs = times["onednn", False]
    return pd.DataFrame(
        {
            "Weights prepared": theirs / times["native", False],
            "Our transform timed": theirs / times["native", True],
        }
    )
