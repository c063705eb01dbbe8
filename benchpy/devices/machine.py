"""What this computer offers: its CPU, its threads and its free memory."""

import os
import platform
import re
import resource
from functools import cache
from pathlib import Path

from benchpy.devices import cgroups
from benchpy.errors import InputError
from benchpy.grammar.values import integer
from benchpy.syntax.settings import MOST_THREADS


@cache
def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].strip() if found else platform.machine()


@cache
def cache_bytes(level: int, default: int) -> int:
    size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size")
    return int(size.read_text().strip().removesuffix("K")) << 10 if size.exists() else default


def last_cache_bytes() -> int:
    return cache_bytes(3, 8 << 20)


def default_threads() -> int:
    # OpenMP takes a list, with one count for each level of nesting.
    if text := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip():
        try:
            return integer(1, MOST_THREADS).read(text)
        except InputError as error:
            raise InputError(f"OMP_NUM_THREADS: {error}") from None
    # A quota is rounded down, because threads that exceed it are stopped in the middle of a call.
    quotas = (max(1, int(each)) for each in cgroups.cpu_quotas())
    return min(len(os.sched_getaffinity(0)), MOST_THREADS, *quotas)


def free_memory() -> int:
    """The bytes that a worker can still take, under every limit in force."""
    limits = [_field(Path("/proc/meminfo"), "MemAvailable:") * 1024]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    return min([*limits, *cgroups.free_bytes()])


def _field(path: Path, name: str) -> int:
    found = re.search(rf"^{name}\s+([0-9]+)", path.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0
