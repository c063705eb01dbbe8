"""Races oneDNN on random problems, and prints those on which the native kernels lose most.

python -m benchmarks.cliffs [COUNT [SEED [DRIVER...]]]
"""

import secrets
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import benchpy
from benchmarks.command import print_table, rows_of
from benchmarks.draws import draws
from benchpy.drivers.base.skipping import skip_reason
from benchpy.errors import InputError

# Shorter calls mostly show the cost of calling.
_SHORTEST_MS = 0.05
_SLOW, _VERY_SLOW = 0.8, 1 / 3
_MOST_BYTES = 200 << 20
_BATCH, _SHOWN = 250, 30


def _valid(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        try:
            (problem,) = benchpy.cases(line)
        except InputError:
            continue
        if (
            not skip_reason(problem)
            and sum(x.padded_bytes for x in problem.tensors().values()) < _MOST_BYTES
        ):
            yield line


def _race(lines: list[str], milliseconds: int) -> pd.DataFrame:
    """A row for each problem that both ran."""
    with TemporaryDirectory() as folder:
        Path(folder, "batch").write_text("\n".join(lines))
        options = f"--backend=native,onednn --mode=P --timeout=5 --max-ms-per-prb={milliseconds}"
        rows = rows_of(f"{options} {folder}/batch").drop_duplicates(["problem", "backend"])
    ours, theirs = (rows[rows.backend == x].set_index("problem") for x in ("native", "onednn"))
    cases = ours.assign(peer=theirs.impl, peer_ms=theirs.time_min_ms)
    return cases.assign(ratio=cases.peer_ms / cases.time_min_ms).dropna(subset="ratio")


def report(count: int = 1000, seed: int | None = None, *drivers: str) -> None:
    seed = secrets.randbelow(10**6) if seed is None else seed
    lines, batches = _valid(draws(seed, drivers)), list[pd.DataFrame]()
    while (missing := count - sum(map(len, batches))) > 0:
        found = _race(list(islice(lines, min(_BATCH, 2 * missing))), 10)
        batches.append(found[found.peer_ms > _SHORTEST_MS][:missing])
    cases = pd.concat(batches)
    cases = cases[~cases.index.duplicated()]
    # One short race is noisy, so a loss counts with the result of a second, longer one.
    if losses := [f"--{each}" for each in cases.index[cases.ratio < _SLOW]]:
        cases.update(_race(losses, 60)[["time_min_ms", "peer_ms", "ratio"]])
    print_table(
        [
            {"Problem": f"`{problem}`", "Kernel": row.impl, "ms": f"{row.time_min_ms:.3f}"}
            | {"Peer": row.peer, "Speed": f"{row.ratio:.2f}x"}
            for problem, row in cases.sort_values("ratio").iterrows()
        ][: max(_SHOWN, len(losses))]
    )
    print(f"Seed {seed}, {len(cases)} draws. The median is {cases.ratio.median():.2f}x;", end=" ")
    print(*(f"{(cases.ratio < x).sum()} are under {x:.2f}x" for x in (_SLOW, _VERY_SLOW)), sep=", ")


if __name__ == "__main__":
    numbers, names = list(map(int, sys.argv[1:3])), sys.argv[3:]
    report(*numbers, *names)  # type: ignore[arg-type]
