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


def any_build() -> Any:
    """The module that asks the least of the CPU."""
    return load(_built()[-1])


def supported() -> list[str]:
    probe = any_build().lib
    return [isa for isa in _built() if probe.cpu_runs(isa.encode())]


def _built() -> list[str]:
    return [isa for isa in ISAS if find_spec(f"benchpy.kernels._{isa}")]
