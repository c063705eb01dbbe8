"""The limits of this process's control groups, v1 or v2. A missing file means no limit."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")
# The limit's file, and the entry of memory.stat for what cannot be reclaimed, in v2 and in v1.
_MEMORY_NAMES = (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss"))


def cpu_quotas() -> Iterator[float]:
    """Yield how many CPUs' worth of time each group allows."""
    for folder in _folders("cpu"):
        in_v1 = f"{_text(folder / 'cpu.cfs_quota_us')} {_text(folder / 'cpu.cfs_period_us')}"
        if found := re.fullmatch("([0-9]+) ([1-9][0-9]*)", _text(folder / "cpu.max") or in_v1):
            yield int(found[1]) / int(found[2])


def free_bytes() -> Iterator[int]:
    """Yield how much more memory each group allows."""
    for folder in _folders("memory"):
        for limit_name, used_name in _MEMORY_NAMES:
            if (limit := _text(folder / limit_name)).isdecimal():
                used = re.search(rf"^{used_name} ([0-9]+)", _text(folder / "memory.stat"), re.M)
                yield max(0, int(limit) - (int(used[1]) if used else 0))


def _folders(controller: str) -> list[Path]:
    """Return the folders of this process's groups and of all above them, whose limits hold too.

    A container may have its own group mounted as the root, so the roots always count.
    """
    folders = [_MOUNT, _MOUNT / controller]
    for controllers, path in re.findall("^[0-9]+:([^:\n]*):/(.*)", _text(_MEMBERSHIPS), re.M):
        group = PurePosixPath(path)
        # The line of v2 names no controllers. A group outside the namespace cannot be reached.
        if (not controllers or controller in controllers.split(",")) and ".." not in group.parts:
            roots = [_MOUNT / controllers, _MOUNT / controller] if controllers else [_MOUNT]
            folders += [root / each for root in roots for each in (group, *group.parents)]
    return list(dict.fromkeys(folders))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
