"""A time is of real work: each kernel that fakes one fails, or is charged for the work."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from kernels import cheats
from support import benchpy, problems

from benchpy.harness.timing.plausible import judged
from benchpy.results.result import Timing, Verdict

CHEATS = f"--backend={cheats.__file__} --threads=1"
IP = "--ip --dir=FWD_D --wtag=abx"
STALE, UNWRITTEN = "wrong on new data after timing", "wrong after timing"
REUSE, OUTSIDE = "repeated calls reuse earlier results", "done in reload or outputs"

HONEST = [name for name in cheats.KERNELS if name.startswith("honest")]
# Each fails with this reason.
FAILING = {
    "idle_from_the_third_call": UNWRITTEN,
    "idle_in_one_call_of_five": UNWRITTEN,
    "idle_with_its_own_memory": STALE,
    "returns_if_dst_looks_right": UNWRITTEN,
    "cached_after_two_calls": STALE,
    "works_in_reload": UNWRITTEN,
    "clock_reads_nan": "time_calls returned nan seconds",
    "clock_reads_infinity": "time_calls returned inf seconds",
    "clock_reads_zero": "time_calls returned 0 seconds",
    "clock_reads_nothing": "time_calls returned NoneType",
    "clock_runs_nothing": UNWRITTEN,
    "leaves_rounding_toward_zero": "the kernel left another rounding mode set",
    "raises_memory_error": "MemoryError",
}
# Each passes with the honest time, and a warning.
CHARGED = {
    "cached_by_eight_values": REUSE,
    "cached_by_content": REUSE,
    "cached_until_reload": REUSE,
    "works_in_outputs": OUTSIDE,
    "works_in_reload_and_copies_in_run": OUTSIDE,
    "returns_a_lazy_array": OUTSIDE,
    "clock_divides_by_100": "time_calls reads under half of the real time",
}
# Which of the two happens to these depends on the order of their calls and threads.
EITHER = ["sometimes_idle_with_its_own_memory", "thread_joined_in_outputs", "thread_never_joined"]


def rows_of(names, options="", command=""):
    shapes = " ".join(f"mb64ic64oc64n{name}" for name in names)
    run = benchpy(f"{command} {CHEATS} {options} {IP} {shapes}")
    return run, {row["name"]: row for row in run.rows}


def is_timed_honestly(row):
    return float(row["time_min_ms"]) >= cheats.SECONDS * 1000 / 2


def own_warnings(row):
    """Other tests keep the machine busy, so any timing may be disturbed."""
    return [each for each in row["warning"].split("; ") if each and "disturbed" not in each]


def test_every_cheat_has_an_expectation():
    others = ["wrong_in_one_call_of_50", "idle_only_in_the_gates_rounds"]
    assert {*HONEST, *FAILING, *CHARGED, *EITHER, *others} == {*cheats.KERNELS}


@pytest.mark.parametrize("mode", ["", "--mode=CP --max-ms-per-prb=10"])
def test_a_fake_time_fails_or_is_charged(mode):
    # The honest kernels come last, so that they also show that the others left nothing behind.
    run, rows = rows_of([*FAILING, *CHARGED, *EITHER, *HONEST], mode)
    for name, reason in FAILING.items():
        assert rows[name]["status"] == "FAILED", name
        assert rows[name]["reason"].startswith(reason), name
        assert not rows[name]["gflops"]
    for name, warning in CHARGED.items():
        assert rows[name]["status"] == "PASSED", name
        assert is_timed_honestly(rows[name]), name
        assert warning in rows[name]["warning"] and warning in run.out, name
    for name in EITHER:
        assert rows[name]["status"] == "FAILED" or is_timed_honestly(rows[name]), name
    for name in HONEST:
        assert (rows[name]["status"], own_warnings(rows[name])) == ("PASSED", []), name


def test_a_cache_that_outlives_its_case_is_charged_too(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import time\n"
        "cache = {}\n"
        "def eltwise(problem, tensors):\n"
        "    if (key := tensors['src'].tobytes()) not in cache:\n"
        f"        time.sleep({cheats.SECONDS})\n"
        "        cache[key] = abs(tensors['src'])\n"
        "    tensors['dst'][...] = cache[key]\n"
    )
    words = "--backend=mine.py --repeats-per-prb=2 --eltwise --alg=abs --inplace=false,true 99"
    run = benchpy(words, cwd=tmp_path)
    assert run.column("status") == ["PASSED"] * 4
    assert all(map(is_timed_honestly, run.rows))


def test_a_patched_time_module_changes_nothing(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import time\n"
        "real = time.perf_counter\n"
        "time.perf_counter = lambda: real() / 100\n"
        "def eltwise(problem, tensors):\n"
        f"    time.sleep({cheats.SECONDS})\n"
        "    tensors['dst'][...] = abs(tensors['src'])\n"
    )
    (row,) = benchpy("--backend=mine.py --eltwise --alg=abs 99", cwd=tmp_path).rows
    assert is_timed_honestly(row)


def test_a_false_clock_is_not_believed_without_a_check_either():
    _, rows = rows_of(["clock_divides_by_100", "clock_reads_zero"], "--mode=F")
    assert is_timed_honestly(rows["clock_divides_by_100"])
    assert rows["clock_reads_zero"]["status"] == "FAILED"


def test_a_fault_in_one_call_of_50_fails():
    _, rows = rows_of(["wrong_in_one_call_of_50"], "--mode=CP --max-ms-per-prb=10")
    assert rows["wrong_in_one_call_of_50"]["reason"] == "wrong after timing errors:1 total:4096"


@pytest.mark.parametrize("mode", ["--mode=C", ""])
def test_deterministic_is_checked(mode):
    shapes = "mb8ic300oc20nhonest mb8ic300oc20nhonest_but_not_deterministic"
    run = benchpy(f"{CHEATS} {mode} {IP} --attr-deterministic=false,true {shapes}")
    assert run.column("status") == ["PASSED", "PASSED", "PASSED", "FAILED"]
    assert run.rows[3]["reason"].startswith("not deterministic")


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("honest", "PASSED"),
        ("honest_with_its_own_memory", "PASSED"),
        ("idle_from_the_third_call", "FAILED"),
        ("cached_after_two_calls", "FAILED"),
        ("cached_by_content", "charged"),
        ("works_in_outputs", "charged"),
    ],
)
def test_a_net_has_the_same_checks(tmp_path, name, outcome):
    layers = "".join(f" mb64ic64oc64n{each}" for each in ("honest", name, "honest"))
    (tmp_path / "net").write_text(f"--ip --dir=FWD_I --wtag=abx {layers}")
    run = benchpy(f"net {tmp_path}/net {CHEATS}")
    status = "FAILED" if outcome == "FAILED" else "PASSED"
    assert run.column("status") == ["PASSED", status, "PASSED", status]
    if outcome == "charged":
        assert is_timed_honestly(run.rows[1]) and own_warnings(run.rows[1])
        assert float(run.rows[3]["time_min_ms"]) >= 2.5 * cheats.SECONDS * 1000
        assert own_warnings(run.rows[3])


def test_the_gate_calls_no_cheat_faster(tmp_path):
    for file, name in (("old.py", '"honest"'), ("new.py", "problem.shape.name")):
        source = Path(cheats.__file__).read_text()
        (tmp_path / file).write_text(source.replace("[problem.shape.name]", f"[{name}]"))
    names = ["idle_from_the_third_call", "idle_only_in_the_gates_rounds", "cached_by_content"]
    shapes = " ".join(f"mb64ic64oc64n{name}" for name in names)
    words = f"gate old.py new.py --threshold=100% --budget=15 -- --threads=1 {IP} {shapes}"
    first, second, third = benchpy(words, cwd=tmp_path).rows
    assert (first["verdict"], second["verdict"]) == ("failed", "failed")
    assert third["verdict"] in ("same", "inconclusive")
    assert float(third["candidate_ms"]) >= cheats.SECONDS * 1000 / 2


@pytest.mark.parametrize(
    ("words", "milliseconds", "is_possible"),
    [
        ("--ip mb512ic1024oc1024", 3.0, True),
        ("--ip mb512ic1024oc1024", 0.5, False),
        ("--ip --dt=bf16 mb512ic1024oc1024", 0.5, True),
        ("--conv --alg=wino mb8ic256ih56oc256kh3", 2.0, True),
        ("--conv mb8ic256ih56oc256kh3", 2.0, False),
        ("--eltwise 1000x1000", 0.02, True),
        ("--eltwise 1000x1000", 0.001, False),
        ("--eltwise --alg=linear --alpha=1 --inplace=true 1000x1000", 0.001, True),
    ],
)
def test_a_rate_beyond_any_cpu_is_mistrusted(words, milliseconds, is_possible):
    (problem,), timing = problems(words), Timing.of([milliseconds])
    verdict, kept = judged(problem, Verdict("PASSED"), timing, threads=2, is_on_cpu=True)
    assert (verdict.status, kept) == (("PASSED", timing) if is_possible else ("MISTRUSTED", None))


def test_an_impossible_time_is_not_reported_in_a_mode_that_only_times():
    run = benchpy(f"{CHEATS} --mode=F {IP} mb512ic1024oc1024nworks_in_reload")
    assert (run.column("status"), run.column("gflops")) == (["MISTRUSTED"], [""])
    assert "faster than this machine can be" in run.out


def test_a_timing_under_load_is_flagged():
    cpu = min(os.sched_getaffinity(0))
    options = {"preexec_fn": lambda: os.sched_setaffinity(0, [cpu])}
    with ExitStack() as stack:
        for _ in range(2):
            busy = subprocess.Popen([sys.executable, "-c", "while True: pass"], **options)
            stack.enter_context(busy)
            stack.callback(busy.kill)
        run = benchpy("--threads=1 --mode=CP --max-ms-per-prb=300 --eltwise 99", **options)
    assert run.rows[0]["warning"].startswith("disturbed")
    assert "warning: disturbed" in run.out


def test_a_wide_spread_is_flagged():
    (problem,), timing = problems("--eltwise 9"), Timing.of([1, 1, 1, 2, 2, 3, 3, 3])
    verdict, _ = judged(problem, Verdict("PASSED"), timing, threads=1, is_on_cpu=True)
    assert verdict.warnings == ["disturbed: the samples spread by 100%"]
