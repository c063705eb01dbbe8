"""The bundled nets on each back end, by pass and by step."""

import pandas as pd

from benchmarks.command import RUNS, print_table, require_pass, rows_of

_BACKENDS = ("native", "onednn", "torch")
_NETS = (
    "alexnet_train --alg=auto",
    "alexnet_train --alg=auto --isa=avx2",
    "alexnet --alg=auto",
    "vgg16",
)


def report() -> None:
    for net in _NETS:
        require_pass(f"net {net}")
        runs = [rows_of(f"net {net} --mode=P --backend={','.join(_BACKENDS)}") for _ in range(RUNS)]
        times = (
            pd.concat(runs).fillna({"dir": "step"}).groupby(["name", "dir", "backend"], sort=False)
        )
        medians = times.time_min_ms.median()
        print(f"### net {net}\n")
        print_table(
            [
                {"Pass": f"{name} {direction}"}
                | _cells([medians[name, direction, b] for b in _BACKENDS])
                for name, direction in dict.fromkeys(key[:2] for key in medians.index)
            ]
        )


def _cells(times: list[float]) -> dict[str, str]:
    return {
        backend: f"{ms:.2f}" if backend == _BACKENDS[0] else f"{ms:.2f} ({ms / times[0]:.2f}x)"
        for backend, ms in zip(_BACKENDS, times, strict=True)
    }
