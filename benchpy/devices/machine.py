"""What this computer offers: its CPU, its threads and its free memory."""

import os
import platform
import re
import resource
from functools import cache
from pathlib import Path

from benchpy.errors import InputError
from benchpy.grammar.values import integer
from benchpy.syntax.settings import MOST_THREADS

# The limit and the memory that cannot be reclaimed, for cgroups v2 and v1.
_CGROUPS = (
    (Path("/sys/fs/cgroup"), "memory.max", "anon"),
    (Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "total_rss"),
)


@cache
def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].strip() if found else platform.machine()


def default_threads() -> int:
    # OpenMP takes a list, with one count for each level of nesting.
    if text := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip():
        try:
            return integer(1, MOST_THREADS).read(text)
        except InputError as error:
            raise InputError(f"OMP_NUM_THREADS: {error}") from None
    return min(len(os.sched_getaffinity(0)), MOST_THREADS)


def free_memory() -> int:
    """The bytes that a worker can still take, under every limit in force."""
    limits = [_field(Path("/proc/meminfo"), "MemAvailable:") * 1024]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    for folder, limit, used in _CGROUPS:
        if (folder / limit).exists() and (text := (folder / limit).read_text().strip()) != "max":
            limits.append(int(text) - _field(folder / "memory.stat", used))
    return min(limits)


def _field(path: Path, name: str) -> int:
    found = re.search(rf"^{name}\s+([0-9]+)", path.read_text(), re.MULTILINE)
    return int(found[1]) if found else 0
