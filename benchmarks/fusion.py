"""What a fused sum and relu add to the time of the 3x3 convolutions."""

from statistics import geometric_mean, median

import benchpy
from benchmarks.command import RUNS, print_table, require_pass, rows_of

_CHAIN = "--attr-post-ops=,sum+relu"
# A layer's plain and fused cases alternate this many times, and each keeps its best time.
_ROUNDS = 12


def report() -> None:
    layers = [each for each in benchpy.cases("--conv speed") if "kh3" in str(each.shape)]
    costs: dict[str, dict[str, float]] = {}
    for algorithm in ("direct", "auto"):
        options = f"--conv --alg={algorithm} {_CHAIN}"
        for layer in layers:
            require_pass(f"{options} {layer.shape}")
            runs = (_cost(f"{options} " + f"{layer.shape} " * _ROUNDS) for _ in range(RUNS))
            costs.setdefault(layer.shape.name.strip('"'), {})[algorithm] = median(runs)
    dense = [cost for name, cost in costs.items() if "depthwise" not in name]
    costs["mean, without depthwise"] = {
        key: geometric_mean(c[key] for c in dense) for key in dense[0]
    }
    print_table(
        [
            {"Layer": name} | {key: f"{ratio - 1:+.1%}" for key, ratio in cost.items()}
            for name, cost in costs.items()
        ]
    )


def _cost(words: str) -> float:
    rows = rows_of(f"--mode=P --max-ms-per-prb=40 {words}")
    plain, fused = rows.groupby("problem", sort=False).time_min_ms.min()
    return float(fused / plain)
