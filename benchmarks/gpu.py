"""python -m benchmarks.gpu REPORT runs all that needs a GPU, and writes one report."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from pathlib import Path
from time import perf_counter

from benchmarks import gpu_speed
from benchmarks.command import BENCHPY, print_table, rows_of
from benchpy.harness.peaks import gpu_names, measured_gpu_peaks
from benchpy.harness.process.supervisor import Worker

_TESTS = Path(__file__).parents[1] / "tests"
_ON_GPU = "--engine=gpu --backend=triton"
# Each has a tensor of 500 MB.
_LARGE = ("--pool --dir=BWD_D mb80ic128ih112kh2sh2", "--softmax 128000x1024")


def _show(*command: str) -> None:
    """Run a command, and quote what it prints. Raise if it fails."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"```\n{done.stdout}```\n")
    done.check_returncode()


def _tests() -> None:
    _show(sys.executable, "-m", "pytest", "-q", "-rfEP", "--gpu", "-n2", f"{_TESTS}/test_gpu.py")


def _times() -> None:
    """A small kernel's time has no launch in it, a cold cache adds to it, and streams all count."""

    def microseconds(words: str, bug: str = "") -> dict[str, str]:
        os.environ["BUG"] = bug
        seconds = (
            rows_of(f"--engine=gpu --mode=P --max-ms-per-prb=20 {words}").time_min_ms[0] / 1000
        )
        label = f"`{words.replace(str(_TESTS), 'tests')}` {bug}"
        return {"Case": label, "µs": f"{seconds * 1e6:.1f}"}

    planted = f"--backend={_TESTS}/kernels/planted_gpu.py --softmax 8192x4096"
    print_table(
        [
            microseconds("--backend=torch --softmax 256x1000"),
            microseconds("--backend=triton --eltwise 2048x1024"),
            microseconds("--backend=triton --cold-cache=all --eltwise 2048x1024"),
            microseconds(planted),
            microseconds(planted, "side_stream"),
            microseconds("--backend=torch --conv --alg=auto --dt=bf16 mb256ic256ih14oc256kh3ph1"),
        ]
    )


def _gate() -> None:
    _show(
        *BENCHPY,
        "gate",
        "--budget=5",
        "torch",
        "triton",
        "--",
        "--engine=gpu",
        "--lrn",
        "mb64ic96ih55",
    )


def _large_verdicts() -> None:
    for words in _LARGE:
        _show(*BENCHPY, *f"{_ON_GPU} --mode=C {words}".split())


def main(path: Path) -> None:
    with closing(Worker("torch", 1)) as worker:
        if not gpu_names(worker):
            raise SystemExit("no GPU was found; `benchpy --backend=torch --engine=gpu` says why")
        copy_gbps = measured_gpu_peaks(worker, 0, on_tensor_cores=True).gbps
    parts: dict[str, Callable[[], None]] = {
        "The machine": lambda: _show(*BENCHPY, "info"),
        "Tests": _tests,
        "Times": _times,
        "A gate": _gate,
        "Verdicts on 500 MB": _large_verdicts,
        "Speed": lambda: gpu_speed.report(copy_gbps),
    }
    failures = 0
    with path.open("w", buffering=1, encoding="utf-8") as report:
        for title, part in parts.items():
            start, outcome = perf_counter(), "done"
            with redirect_stdout(report):
                print(f"## {title}\n")
                try:
                    part()
                except subprocess.CalledProcessError:
                    failures, outcome = failures + 1, "FAILED"
                print(line := f"{title}: {outcome} in {perf_counter() - start:.0f} s", end="\n\n")
            print(line, flush=True)
    print(f"The report is in {path}.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
