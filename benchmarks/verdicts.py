"""Measures what checking costs: memory, and time relative to a oneDNN call or importing numpy."""

import subprocess
import sys
from statistics import median
from time import perf_counter

from benchmarks.command import BENCHPY, RUNS, print_table, rows_of

_TINY_CASES = 1000
_LARGE = "--mode=C --conv mb256ic3ih227oc96kh11sh4"
# The largest resident set among the command's processes, plus the parent's own, in KiB.
_PEAK_MEMORY = """
import atexit, resource, runpy, sys
peak = lambda who: resource.getrusage(who).ru_maxrss
atexit.register(lambda: print(peak(resource.RUSAGE_SELF) + peak(resource.RUSAGE_CHILDREN)))
runpy.run_module("benchpy", run_name="__main__")
"""


def report() -> None:
    runs = [_measure() for _ in range(RUNS)]
    print("### verdicts\n")
    print_table([{"Figure": k, "Value": f"{median(run[k] for run in runs):,.2f}"} for k in runs[0]])


def _measure() -> dict[str, float]:
    calls = rows_of("--backend=onednn --mode=P --max-ms-per-prb=100 --conv speed").time_min_ms.sum()
    check = _seconds(*BENCHPY, "--mode=C", "--conv", "speed", tries=1)
    numpy = _seconds(sys.executable, "-c", "import numpy")
    tiny = [f"ic{1 + i % 8}ih{4 + i // 8 % 5}oc{1 + i // 40}kh3" for i in range(_TINY_CASES + 1)]
    one = _seconds(*BENCHPY, "--mode=C", "--conv", tiny[0])
    further = (_seconds(*BENCHPY, "--mode=C", "--conv", *tiny, tries=1) - one) / _TINY_CASES
    command = [sys.executable, "-P", "-c", _PEAK_MEMORY, *_LARGE.split()]
    peak = int(subprocess.check_output(command).split()[-1]) * 1024
    tensors = rows_of(_LARGE.replace("=C", "=L --backend=onednn")).bytes[0]
    return {
        "Checking conv/speed, s": check,
        "Divided by the time of one oneDNN call per case": check * 1000 / calls,
        "A run of one tiny case, s": one,
        "Divided by the time to import numpy": one / numpy,
        "Each further tiny case, ms": further * 1000,
        "As a percentage of the time to import numpy": further / numpy * 100,
        "Peak memory of a batch of 256, MB": peak / 1e6,
        "Divided by the size of its tensors": peak / tensors,
    }


def _seconds(*command: str, tries: int = 5) -> float:
    def once() -> float:
        start = perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return perf_counter() - start

    return median(once() for _ in range(tries))
