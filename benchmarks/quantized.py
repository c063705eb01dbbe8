"""Races ggml and ONNX Runtime on weights of 4 and 8 bits, with a scale for each 32.

At their fastest, both take f32 activations and round them to s8 in the timed call, which is a small
part of it. No check applies to that, so they are timed here, and not as back ends.
"""

import subprocess
from functools import cache
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

import numpy as np

import benchpy
from benchmarks.command import RUNS, print_table, require_pass, rows_of
from benchmarks.kernels import TIMING
from benchpy.devices import machine

_ROOT = Path(__file__).parents[1]
_GROUP, _SECONDS = 32, 0.4
_WEIGHTS = ((4096, 14336), (4096, 4096), (14336, 4096))
_SETS = {"s8": (1, 4, 16, 64), "f32": (1,)}
_AS_INT8 = 4  # ONNX Runtime's accuracy level.


def _words(activations: str, bits: int, rows: int, depth: int, columns: int) -> str:
    scales = (
        f"src:per_ocic:f32:1x{_GROUP}+" * (activations == "s8") + f"wei:per_ocic:f16:{_GROUP}x1"
    )
    shape = f"{rows}x{depth}:{depth}x{columns}"
    return f"--matmul --dt={activations}:s{bits}:f32 --attr-scales={scales} {shape}"


def _ggml_ms(bits: int, *sizes: int) -> float:
    command = [f"{_ROOT}/.ggml/build/mul_mat", f"q{bits}_0", *map(str, sizes)]
    return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[0])


@cache
def _onnx_model(bits: int, rows: int, depth: int, columns: int) -> bytes:
    from benchpy.backends.onnx.graph import Graph
    from benchpy.backends.onnx.quantized import matmul_n_bits

    (problem,) = benchpy.cases(f"--matmul {rows}x{depth}:{depth}x{columns}")
    graph, rng, groups = Graph(problem, {}), np.random.default_rng(0), depth // _GROUP
    weights = rng.integers(2**bits, size=(depth, columns), dtype=np.uint8)
    scales, middle = (
        graph.constant(rng.random((columns, groups))),
        np.full((groups, columns), 2 ** (bits - 1)),
    )
    src = graph.tensor("src")
    graph.output(
        "dst", matmul_n_bits(graph, src, weights, scales, middle, bits, accuracy_level=_AS_INT8)
    )
    return graph.model()


def _onnxruntime_ms(bits: int, rows: int, depth: int, columns: int) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.default_threads()
    session = onnxruntime.InferenceSession(_onnx_model(bits, rows, depth, columns), options)
    src = np.random.default_rng(0).standard_normal((rows, depth), np.float32)
    times, end = [], perf_counter() + _SECONDS
    while (start := perf_counter()) < end:
        session.run(None, {"src": src})
        times.append(perf_counter() - start)
    return 1e3 * min(times)


def _race(activations: str, cases: list[tuple[int, int, int, int]]) -> list[dict[str, float]]:
    """The milliseconds of each side on each case, as the median of several turns."""
    found = []
    for case in cases:
        words, turns = _words(activations, *case), []
        for _ in range(RUNS):
            turn = {"native": rows_of(f"{TIMING} {words}").time_min_ms[0], "ggml": _ggml_ms(*case)}
            if activations == "s8":
                turn["ONNX Runtime"] = _onnxruntime_ms(*case)
            turns.append(turn)
        _onnx_model.cache_clear()
        found.append({name: median(each[name] for each in turns) for name in turns[0]})
    return found


def report() -> None:
    subprocess.check_call(["make", "--silent", "ggml"], cwd=_ROOT)
    for activations, counts in _SETS.items():
        cases = [(bits, rows, *sizes) for bits in (4, 8) for sizes in _WEIGHTS for rows in counts]
        require_pass(" ".join(_words(activations, *each) for each in cases))
        times = _race(activations, cases)
        ratios = [min([*each.values()][1:]) / each["native"] for each in times]
        print(f"### quantized weights, {activations} activations\n")
        print_table(
            [
                {"Weights": f"{bits} bits, {depth}x{columns}", "Rows": str(rows)}
                | {f"{name}, ms": f"{ms:.3f}" for name, ms in each.items()}
                | {"Speed": f"{ratio:.2f}x"}
                for (bits, rows, depth, columns), each, ratio in zip(
                    cases, times, ratios, strict=True
                )
            ]
        )
        print(f"The mean is {geometric_mean(ratios):.2f}x, and the worst {min(ratios):.2f}x.\n")
