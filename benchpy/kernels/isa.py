"""The instruction sets, and which of them this CPU runs."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

# Best first.
ISAS = ("avx512", "avx2", "neon", "generic")


def load(isa: str) -> Any:
    """The cffi module, with its `ffi` and `lib`.

    Only workers call this: with OMP_PROC_BIND set, OpenMP pins the process that loads it.
    """
    return import_module(f"benchpy.kernels._{isa}")


def runtime() -> Any:
    """The cffi module of runtime/api.h, which any process may load."""
    return import_module("benchpy.kernels._runtime")


def supported() -> list[str]:
    """Those that are built and that this CPU runs, the best first."""
    built = (isa for isa in ISAS if find_spec(f"benchpy.kernels._{isa}"))
    return [isa for isa in built if runtime().lib.cpu_runs(isa.encode())]
