"""A crash or a hang costs one row, and no process outlives the run."""

import os
import platform
import signal
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import COMMAND, benchpy, read_rows

# A right kernel for windows of one tap, which misbehaves as the problem's name says.
KERNEL = """
import ctypes, os, pathlib, time
import benchpy

calls = 0

def pool(problem, tensors):
    global calls
    src, dst, name = tensors["src"], tensors["dst"], problem.shape.name
    if name == "accumulates":
        calls += 1
        dst[...] = src + (calls > 5)
        return
    if name != "idle":
        dst[...] = src
    if name == "segfault":
        ctypes.string_at(0)
    if name == "overread":
        ctypes.string_at(src.ctypes.data + src.nbytes, 4)
    if name == "overwrite":
        ctypes.memset(dst.ctypes.data - 4, 0, 4)
    if name == "scribble":
        ctypes.memset(src.ctypes.data, 0, 4)
    if name == "exit":
        os._exit(0)
    if name == "raise":
        raise KeyError("mine")
    if name == "decline":
        raise benchpy.Unsupported("not today")
    if name == "chatty":
        print('{"verdict": 1}')
    if name == "hang":
        pathlib.Path("pid").write_text(f"{os.getpid()} ")
        time.sleep(1000)
"""
SHAPE = "ic3iw5kw1"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("segfault", "FAILED", "crashed: SIGSEGV"),
        ("overread", "FAILED", "crashed: SIGSEGV"),
        ("scribble", "FAILED", "crashed: SIGSEGV"),
        ("overwrite", "FAILED", "wrote outside dst"),
        ("exit", "FAILED", "crashed: exit status 0"),
        ("hang", "FAILED", "timed out after 2 s; --timeout allows more"),
        ("raise", "FAILED", "KeyError: 'mine'"),
        ("idle", "FAILED", "errors:30 total:30"),
        ("accumulates", "FAILED", "wrong after timing errors:30 total:30"),
        ("decline", "SKIPPED", "not today"),
        ("chatty", "PASSED", ""),
    ],
)
def test_misbehaviour_costs_one_row(folder, name, status, reason):
    run = benchpy(
        f"--backend=mine.py --timeout=2 --pool {SHAPE} {SHAPE}n{name} {SHAPE}", cwd=folder
    )
    assert run.column("status") == ["PASSED", status, "PASSED"]
    assert run.rows[1]["reason"] == reason
    assert bool(run.rows[1]["gflops"]) == (status == "PASSED")
    assert run.status == (status == "FAILED")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def state_and_parent(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except (FileNotFoundError, ProcessLookupError):
        return "Z", ""


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_a_signal_keeps_finished_rows_and_leaves_no_process(folder, sent, status):
    words = ["--backend=native,mine.py", "--csv=a.csv", "--json=a.jsonl", "--junit=a.xml"]
    words += ["--pool", SHAPE, f"{SHAPE}nhang", SHAPE]
    pid_file = folder / "pid"
    # A shell's background job inherits an ignored SIGINT.
    options = {"cwd": folder, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, **options) as process:
        wait_until(lambda: pid_file.exists() and pid_file.read_text().endswith(" "))
        pids = [each.name for each in Path("/proc").glob("[0-9]*")]
        workers = [pid for pid in pids if state_and_parent(pid)[1] == str(process.pid)]
        assert len(workers) == 2
        process.send_signal(sent)
        out = process.communicate(timeout=60)[0]
    assert process.returncode == status
    assert out.count(b":PASSED") == 2
    assert [row["status"] for row in read_rows(folder / "a.csv")] == ["PASSED"] * 2
    assert (folder / "a.jsonl").read_text().count('"PASSED"') == 2
    marks = [case[0].tag for case in ElementTree.parse(folder / "a.xml").iter("testcase")]
    assert marks == ["system-out", "system-out", "error"]
    wait_until(lambda: all(state_and_parent(pid)[0] == "Z" for pid in workers))


def test_files_in_the_current_directory_do_not_shadow_packages(tmp_path):
    for name in ("numpy.py", "benchpy.py"):
        (tmp_path / name).write_text("raise SystemExit(5)")
    assert benchpy(f"--pool {SHAPE}", cwd=tmp_path).status == 0


WORKSPACE = """
import ctypes

capacity = 0

def eltwise(problem, tensors):
    global capacity
    capacity = capacity or tensors["src"].size
    if tensors["src"].size > capacity:
        ctypes.string_at(0)
    tensors["dst"][...] = abs(tensors["src"])
"""


def test_a_crash_that_needs_earlier_cases_fails_and_names_them(tmp_path):
    (tmp_path / "mine.py").write_text(WORKSPACE)
    run = benchpy("--backend=mine.py --mode=C --eltwise --alg=abs 2x3 2x2 9x9 9x8", cwd=tmp_path)
    assert (run.status, run.column("status")) == (1, ["PASSED", "PASSED", "FAILED", "PASSED"])
    earlier = "case {} (--eltwise --alg=abs --alpha=0 --beta=0 {})"
    assert run.rows[2]["reason"] == (
        "crashed: SIGSEGV; it does not fail alone, but did after "
        f"{earlier.format(0, '2x3')}, {earlier.format(1, '2x2')}"
    )
    again = benchpy(run.rows[2]["repro"].removeprefix("benchpy "), cwd=tmp_path)
    assert again.column("status") == ["PASSED", "PASSED", "FAILED"]


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGHUP])
def test_a_kernels_child_does_not_outlive_the_run(tmp_path, sent):
    (tmp_path / "mine.py").write_text(
        "import pathlib, subprocess\n"
        "def eltwise(problem, tensors):\n"
        "    child = subprocess.Popen(['sleep', '1000'])\n"
        "    pathlib.Path('pid').write_text(f'{child.pid} ')\n"
        "    child.wait()\n"
    )
    pid_file = tmp_path / "pid"
    options = {"cwd": tmp_path, "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}
    with subprocess.Popen([*COMMAND, "--backend=mine.py", "--eltwise", "9"], **options) as process:
        wait_until(lambda: pid_file.exists() and pid_file.read_text().endswith(" "))
        process.send_signal(sent)
    wait_until(lambda: state_and_parent(pid_file.read_text().strip())[0] == "Z")


def test_the_thread_count_reaches_every_library(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, benchpy\n"
        "def eltwise(problem, tensors):\n"
        "    names = ('OMP', 'NUMBA', 'MKL', 'OPENBLAS')\n"
        "    raise benchpy.Unsupported(*{os.environ[f'{n}_NUM_THREADS'] for n in names})\n"
    )
    environment = os.environ | {"NUMBA_NUM_THREADS": "64", "OPENBLAS_NUM_THREADS": "8"}
    run = benchpy("--backend=mine.py --threads=3 --eltwise 9", cwd=tmp_path, env=environment)
    assert run.column("reason") == ["3"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets x86's control register")
@pytest.mark.parametrize(
    ("bits", "change"), [(0x8040, "denormals flushed to zero"), (0x4000, "another rounding mode")]
)
def test_the_floating_point_environment_is_checked_and_restored(tmp_path, bits, change):
    (tmp_path / "mode.c").write_text(
        f"void change(void) {{ __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | {bits}); }}"
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "mode.c", "-o", "mode.so"], cwd=tmp_path, check=True)
    (tmp_path / "mine.py").write_text(
        "import ctypes\n"
        "change = ctypes.CDLL('./mode.so').change\n"
        "change()\n"
        "def reorder(problem, tensors):\n"
        "    tensors['dst'][...] = tensors['src']\n"
        "    problem.shape.name and change()\n"
    )
    run = benchpy("--backend=mine.py --reorder --sdt=s32 9x9 9x9_nchanges 9x9", cwd=tmp_path)
    assert run.column("status") == ["PASSED", "FAILED", "PASSED"]
    assert change in run.rows[1]["reason"]
