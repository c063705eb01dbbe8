"""Status lines, perf lines, the terminal table, CSV, help and `info`."""

import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress

import pytest
from support import COMMAND, ISAS, benchpy, listed

from benchpy.drivers import DRIVERS
from benchpy.results.result import Timing

CONV = "ic2iw5oc2ow3kw3pw0"


def undisturbed(run):
    """The lines of a run, without the warning that tests running beside it may cause."""
    return [each for each in run.out.splitlines() if not each.startswith("warning: disturbed")]


def test_the_default_mode_adds_the_rates_to_the_status_line():
    lines = undisturbed(benchpy(f"--conv {CONV} --dt=f64 {CONV}"))
    rates = r"\([\d.]+ GFLOPS, [\d.]+ GB/s\) \([\d.]+ ms/call\)"
    assert re.fullmatch(rf"0:PASSED \(\d+ ms\) {rates} __REPRO: --conv {CONV}", lines[0])
    assert lines[1].startswith("1:SKIPPED (Data type not supported) (0 ms) __REPRO: --conv --dt=")
    summary = "passed:1 skipped:1 mistrusted:0 unimplemented:0 invalid_arguments:0 failed:0"
    assert lines[-2] == f"tests:2 {summary} listed:0"


@pytest.mark.parametrize(
    ("mode", "status"),
    [("C", "PASSED"), ("B", "PASSED"), ("L", "LISTED"), ("I", "INITIALIZED"), ("R", "EXECUTED")],
)
def test_untimed_modes(mode, status):
    run = benchpy(f"--mode={mode} --conv {CONV}")
    assert re.match(rf"0:{status} \(\d+ ms\) __REPRO: ", run.out)
    assert (run.status, run.column("time_min_ms")) == (0, [""])


@pytest.mark.parametrize(
    ("options", "samples"), [("--mode=S", "1"), ("--mode=P --fix-times-per-prb=7", "7")]
)
def test_timed_modes_print_perf_lines_only(options, samples):
    run = benchpy(f"{options} --conv {CONV}")
    template, header, line = undisturbed(run)[:3]
    assert template.startswith("Template entries: perf,%engine%,%impl%,%name%,%prb%,%Gops%")
    assert header.endswith("Gops,max_ctime,min_time,min_Gflops,avg_time,avg_Gflops")
    assert line.startswith(f"perf,cpu,{run.rows[0]['impl']},,{options} --conv {CONV},1.44e-07,")
    assert run.column("samples") == [samples]
    assert "total perf: min(ms):" in run.out


def test_a_template_of_ones_own():
    run = benchpy(
        f"--mode=F --perf-template=%desc%/%ops%/%Kiobytes%/%stag% --conv --stag=nwc {CONV}"
    )
    assert f"{CONV}/144/0.184/acb" in run.out.splitlines()


def test_start_skips_earlier_cases():
    run = benchpy(f"--mode=C --start=1 --conv {CONV} {CONV}")
    assert run.column("reason") == ["Skip-start option hit", ""]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"--conv --skip-impl=direct {CONV}", "no case was executed"),
        (f"--conv --match=nothing {CONV}", "no case was executed"),
        (f"--strict --conv --dt=f32,s4 {CONV}", "--strict"),
    ],
)
def test_runs_that_fail_without_a_failed_case(words, message):
    run = benchpy(words)
    assert run.status == 1
    assert message in run.err


def test_timing_statistics():
    timing = Timing.of([5.0, 1.0, 2.0, 3.0, 4.0])
    assert timing == (1, 3, 3, 5, pytest.approx(2 / 3), 5)


def test_csv_rates_follow_from_the_minimum_time():
    run = benchpy("--threads=1,2 --seed=5 --conv --dir=BWD_D ic8ih9oc8kh3")
    assert run.column("threads") == ["1", "2"]
    row = run.rows[0]
    assert row["problem"] == "conv --dir=BWD_D ic8ih9oc8oh7kh3ph0"
    assert (row["ops"], row["bytes"]) == (str(2 * 2 * 64 * 49 * 9), str(4 * (16 * 130 + 576)))
    nanoseconds = float(row["time_min_ms"]) * 1e6
    assert float(row["gflops"]) == pytest.approx(int(row["ops"]) / nanoseconds, rel=1e-4)
    assert float(row["gbps"]) == pytest.approx(int(row["bytes"]) / nanoseconds, rel=1e-4)
    again = benchpy(shlex.split(row["repro"])[1:]).rows[0]
    assert (again["problem"], again["error_ratio"]) == (row["problem"], row["error_ratio"])


@pytest.mark.parametrize(
    ("name", "cell"), [("=1+1", "'=1+1"), ("a,b", "a,b"), ("$(x)'", "$(x)'"), ('"é"', "é")]
)
def test_names_stay_text_in_csv_and_commands(name, cell):
    (row,) = benchpy(["--mode=C", "--conv", f"{CONV}n{name}"]).rows
    assert row["name"] == cell
    assert shlex.split(row["repro"])[-1] == f"{CONV}n{name}"


def on_a_terminal(words, cwd):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "150"}
    with subprocess.Popen([*COMMAND, *words], stdout=theirs, env=env, cwd=cwd):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # The end of a terminal's output.
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
    os.close(ours)
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode())


def test_a_terminal_gets_a_table_with_failures_last(tmp_path):
    (tmp_path / "idle.py").write_text("def conv(problem, tensors): pass")
    shown = on_a_terminal(["--backend=native,idle.py", "--conv", f"{CONV}n[red]x[/red]"], tmp_path)
    assert re.search(r"status +back end +min ms +median +spread +GFLOPS", shown)
    assert re.search(r"0 PASSED +native .*conv \[red\]x\[/red\]", shown)
    assert "━" in shown
    assert shown.rstrip().endswith(f"benchpy --backend=idle.py --conv '{CONV}n[red]x[/red]'")


@pytest.mark.parametrize("driver", ["", *(f"--{name}" for name in DRIVERS)])
def test_help_shows_examples_that_parse(driver):
    run = benchpy(f"{driver} --help", report=False)
    examples = re.findall(r"^  benchpy (--(?!help|DRIVER).*)", run.out, re.MULTILINE)
    assert run.status == 0
    assert len(examples) >= 2
    assert all(listed(example) for example in examples)


def test_info_measures_the_machine():
    run = benchpy("info", report=False)
    assert ", ".join(ISAS) in run.out
    assert re.search(r"peak: +[1-9]\d* GFLOPS", run.out)
    assert re.search(r"bandwidth: +\d+\.\d GB/s", run.out)
    assert "back end onednn:" in run.out
