"""The native kernels beside oneDNN's, or beside a plain copy where oneDNN's is scalar."""

from contextlib import closing
from statistics import geometric_mean, median

import pandas as pd

from benchmarks.command import RUNS, print_table, rows_of
from benchpy.harness import machine
from benchpy.harness.supervisor import Worker

_LAYOUTS = "--dir=FWD_D,BWD_D --tag=abx,axb,aBx8b"
SETS = {
    "conv direct, forward": "--conv speed",
    "conv direct, backward data": "--conv --dir=BWD_D speed",
    "conv direct, backward weights": "--conv --dir=BWD_WB speed",
    "conv direct, forward, AVX2": "--isa=avx2 --conv speed",
    "pool": f"--pool {_LAYOUTS} speed",
    "pool, AVX2": f"--isa=avx2 --pool {_LAYOUTS} speed",
}
_TIMING = "--backend=native,onednn --mode=CP --max-ms-per-prb=200"


def report(titles: list[str]) -> None:
    summaries = []
    for title in titles:
        runs = [_measure(SETS[title]) for _ in range(RUNS)]
        print(f"### {title}\n")
        print_table(_case_rows(runs))
        summaries.append({"Set": title} | _summary(runs))
    if summaries:
        print_table(summaries)


def _measure(words: str) -> pd.DataFrame:
    """One row per case. `ratio` is against a JIT kernel, and `share` against a copy."""
    rows = rows_of(f"{_TIMING} {words}").set_index("problem")
    ours, theirs = rows[rows.backend == "native"], rows[rows.backend == "onednn"]
    is_tuned = theirs.impl.fillna("").str.contains("jit|brg") | (ours.driver == "rnn")
    is_tuned &= theirs.time_min_ms.notna()
    sizes = ours.bytes[~is_tuned]
    copy = pd.Series(_copy_gbps(ours.iloc[0], sizes.tolist()), sizes.index, float)
    return ours.assign(
        rival=theirs.impl,
        rival_ms=theirs.time_min_ms,
        ratio=(theirs.time_min_ms / ours.time_min_ms)[is_tuned],
        share=ours.gbps / copy,
    )


def _copy_gbps(row: "pd.Series[str]", sizes: list[int]) -> list[float]:
    if not sizes:
        return []
    with closing(Worker("native", machine.default_threads(), row.isa)) as worker:
        rates: list[float] = worker.ask("measure_machine", 600, copy_bytes=sizes)["gbps"]
    return rates


def _case_rows(runs: list[pd.DataFrame]) -> list[dict[str, str]]:
    medians = pd.concat(runs).groupby("problem", sort=False).median(numeric_only=True)
    return [
        {
            "Problem": f"`{problem}`",
            "Kernel": names.impl,
            "ms": f"{row.time_min_ms:.3f}",
            "oneDNN": str(names.rival),
            "oneDNN ms": f"{row.rival_ms:.3f}",
            "Speed": f"{row.share:.0%} of a copy" if pd.isna(row.ratio) else f"{row.ratio:.2f}x",
        }
        for (problem, row), (_, names) in zip(medians.iterrows(), runs[0].iterrows(), strict=True)
    ]


def _summary(runs: list[pd.DataFrame]) -> dict[str, str]:
    def figures(column: str, form: str) -> list[str]:
        values = [run[column].dropna().tolist() for run in runs]
        if not values[0]:
            return ["0", "", ""]
        both = median(geometric_mean(each) for each in values), median(min(each) for each in values)
        return [str(len(values[0])), *map(form.format, both)]

    names = ("JIT cases", "Ratio", "Worst ratio", "Scalar cases", "Share of a copy", "Worst share")
    return dict(zip(names, figures("ratio", "{:.2f}x") + figures("share", "{:.0%}"), strict=True))
