"""Gates two builds of the example library, and measures what a bound call adds to a time."""

import ctypes
import shlex
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import benchpy
from benchmarks.command import BENCHPY, print_table
from benchpy.devices.host import Host

_EXAMPLE = Path(__file__).parents[1] / "examples" / "library"
_GATES, _CALLS = 5, 100_000


def report() -> None:
    *builds, gate = (_EXAMPLE / "rows.py").read_text().split('"""')[1].strip().splitlines()[2:]
    with TemporaryDirectory() as folder:
        shutil.copytree(_EXAMPLE, folder, dirs_exist_ok=True)
        for build in builds:
            subprocess.check_call(shlex.split(build), cwd=folder)
        rows = [
            _verdicts(gate.replace("new.so", each), each, folder) for each in ("old.so", "new.so")
        ]
        rows += _overheads(Path(folder, "old.so"))
    print("### library\n")
    print_table(rows)


def _verdicts(command: str, candidate: str, folder: str) -> dict[str, str]:
    found = Counter[str]()
    for _ in range(_GATES):
        words = [*BENCHPY, *command.split()[1:], "--csv=gate.csv"]
        subprocess.run(words, cwd=folder, stdout=subprocess.DEVNULL)
        found.update(pd.read_csv(Path(folder, "gate.csv")).verdict)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in found.items())
    return {"Figure": f"Gates of {candidate} against old.so", "Value": counts}


def _overheads(library: Path) -> list[dict[str, str]]:
    """The kernel gets no rows, so all of its time is the call's."""
    linear, data = ctypes.CDLL(str(library)).linear, np.zeros(1, np.float32)
    linear.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int64] * 2 + [ctypes.c_float] * 2
    arguments = data.ctypes.data, data.ctypes.data, 0, 1, 2.0, 1.0
    calls: dict[str, Callable[[], object]] = {
        "bind": benchpy.bind(linear, *arguments),
        "ctypes": partial(linear, *arguments),
    }
    seconds = {n: min(Host().time_calls(x, _CALLS) for _ in range(5)) for n, x in calls.items()}
    return [
        {"Figure": f"An empty call through {name}", "Value": f"{each / _CALLS * 1e9:.0f} ns"}
        for name, each in seconds.items()
    ]
