"""A container's limits count, wherever its control groups keep them."""

import os

import pytest

from benchpy.devices import cgroups, machine

V2, V1 = "0::/a/b\n", "4:memory:/a/b\n3:cpu,cpuacct:/a/b\n0::/\n"


@pytest.fixture
def limit(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(cgroups, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cgroups, "_MOUNT", tmp_path)

    def write(memberships, files):
        for name, text in (files | {"memberships": memberships}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def in_v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("memberships", "files", "threads"),
    [
        ("", {}, 64),
        (V2, {"a/b/cpu.max": "max 100000"}, 64),
        (V2, {"a/b/cpu.max": "800000 100000", "a/cpu.max": "350000 100000"}, 3),
        (V2, {"a/b/cpu.max": "10000 100000"}, 1),
        (V2, {"cpu.max": "200000 100000", "other/cpu.max": "1 1"}, 2),
        (V1, in_v1("cpu,cpuacct/a/b", 400000), 4),
        (V1, in_v1("cpu", 400000), 4),
        (V1, in_v1("cpu/a/b", -1), 64),
    ],
)
def test_a_cpu_quota_limits_the_default_threads(limit, memberships, files, threads):
    limit(memberships, files)
    assert machine.default_threads() == threads


@pytest.mark.parametrize(
    ("memberships", "files", "free"),
    [
        (V2, {"a/b/memory.max": 900, "a/b/memory.stat": "anon_thp 5\nanon 100"}, 800),
        (V2, {"a/b/memory.max": "max", "a/memory.max": 700}, 700),
        (V1, {"memory/a/memory.limit_in_bytes": 900, "memory/a/memory.stat": "total_rss 1"}, 899),
        (V1, {"memory/memory.limit_in_bytes": 600}, 600),
    ],
)
def test_the_tightest_memory_limit_on_the_path_counts(limit, memberships, files, free):
    limit(memberships, files)
    assert machine.free_memory() == free
