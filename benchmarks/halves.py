"""Times the bf16 sets in f16 and f32 too. On a CPU without bf16, their peers say little."""

from statistics import geometric_mean

from benchmarks.command import print_table, require_pass, rows_of
from benchmarks.kernels import SETS, TIMING


def report() -> None:
    rows = []
    for title, words in SETS.items():
        if not title.startswith("bf16"):
            continue
        require_pass(words.replace("bf16", "f16"))
        times = {
            dtype: rows_of(f"{TIMING} {words.replace('bf16', dtype)}").time_min_ms
            for dtype in ("bf16", "f16", "f32")
        }
        row = {"Set": title}
        for dtype, other in (("bf16", "f32"), ("f16", "bf16")):
            ratios = times[other] / times[dtype]
            row[f"{dtype} over {other}"] = f"{geometric_mean(ratios):.2f}x ({ratios.min():.2f}x)"
        rows.append(row)
    print_table(rows)
