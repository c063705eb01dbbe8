"""How often `benchpy.benchmark` is right about a speedup, and how long `verify` takes."""

from time import perf_counter
from typing import Any

import numpy as np

import benchpy
from benchmarks.command import print_table

_TRIES = 20


def _softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _slower(x: Any) -> Any:
    start, result = perf_counter(), _softmax(x)
    end = start + 1.1 * (perf_counter() - start)
    while perf_counter() < end:
        pass
    return result


def report() -> None:
    x = np.random.default_rng(0).standard_normal((32, 512), np.float32)
    verify, start = benchpy.verify, perf_counter()
    verify(_softmax, _softmax, x)
    seconds = perf_counter() - start
    same, slower = (
        [benchpy.benchmark(each, _softmax, x) for _ in range(_TRIES)]
        for each in (_softmax, _slower)
    )
    found = {
        "Against itself, 1 is in the interval": sum(
            x.speedup_low < 1 < x.speedup_high for x in same
        ),
        "10% slower, the interval is below 1": sum(each.speedup_high < 1 for each in slower),
    }
    rows = [{"Figure": name, "Value": f"{count} of {_TRIES}"} for name, count in found.items()]
    print_table([*rows, {"Figure": "The first verify", "Value": f"{seconds:.2f} s"}])
