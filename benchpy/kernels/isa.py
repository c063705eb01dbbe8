"""The instruction sets, and which of them this CPU runs."""

import fcntl
import subprocess
import sys
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# Best first.
ISAS = ("avx512", "avx2", "neon", "generic")
# In a checkout that `make` has installed, this file lists the sets that are built on first use.
# A build locks it, and touches it when it is done.
ON_DEMAND = Path(__file__).with_name("on_demand.txt")


def load(isa: str) -> Any:
    """The cffi module, with its `ffi` and `lib`.

    Only workers call this: with OMP_PROC_BIND set, OpenMP pins the process that loads it.
    """
    if not is_built(isa) and isa in _built_on_demand():
        subprocess.check_call([sys.executable, "-P", "-m", "benchpy.kernels.on_demand", isa])
        invalidate_caches()
    return import_module(f"benchpy.kernels._{isa}")


def runtime() -> Any:
    """The cffi module of runtime/api.h, which any process may load."""
    return import_module("benchpy.kernels._runtime")


def supported() -> list[str]:
    """Those that this CPU runs and that are built, or can be; the best first."""
    available = (isa for isa in ISAS if is_built(isa) or isa in _built_on_demand())
    return [isa for isa in available if runtime().lib.cpu_runs(isa.encode())]


def is_built(isa: str) -> bool:
    return find_spec(f"benchpy.kernels._{isa}") is not None


def last_build_time() -> float:
    """When the latest build on demand ended. If one is under way, wait for it."""
    if not ON_DEMAND.exists():
        return 0
    with ON_DEMAND.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        return ON_DEMAND.stat().st_mtime


def _built_on_demand() -> list[str]:
    return ON_DEMAND.read_text().split() if ON_DEMAND.exists() else []
