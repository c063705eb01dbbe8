"""A run's report files under a full disk and hostile text, and `--cold-cache`."""

import json
import resource
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from in_process import NATIVE
from support import COMMAND, assert_all_pass, benchpy, problems, read_rows

from benchpy.backends.protocol import Backend
from benchpy.devices.host import Host
from benchpy.harness.check.checker import Checker
from benchpy.harness.check.context import Resources
from benchpy.harness.trial import Trial
from benchpy.syntax.cold_cache import COLD_CACHE

HOSTILE = "def reorder(problem, tensors):\n    raise ValueError('\\x1b[2J\\0]]><a \\udc80')\n"


def marks(xml):
    suite = ElementTree.fromstring(xml).find("testsuite")
    found = [case[0].tag for case in suite]
    counts = [len(found), *map(found.count, ("failure", "error", "skipped"))]
    assert [int(suite.get(each)) for each in ("tests", "failures", "errors", "skipped")] == counts
    return found


def test_any_text_leaves_each_report_well_formed(tmp_path):
    (tmp_path / "mine.py").write_text(HOSTILE)
    words = "--backend=native,mine.py --json=a.jsonl --junit=a.xml --reorder 3_n<a> --lrn ic3"
    run = benchpy(words, cwd=tmp_path)
    assert marks((tmp_path / "a.xml").read_text()) == [
        "system-out",
        "failure",
        "system-out",
        "skipped",
    ]
    records = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert [each["status"] for each in records] == run.column("status")
    assert "\x1b" not in run.out and "\\x1b[2J" in run.out


@pytest.mark.parametrize(
    ("words", "expected"),
    [("--strict --dt=f32,s4", ["system-out", "failure"]), ("--dt=s4", ["skipped", "failure"])],
)
def test_junit_fails_when_the_run_does_and_can_go_to_a_pipe(words, expected):
    run = benchpy(f"--junit=/dev/stderr --mode=C --lrn {words} ic3")
    assert marks(run.err.partition("benchpy: ")[0]) == expected


@pytest.mark.parametrize("option", ["csv", "json", "junit"])
def test_a_full_disk_is_an_error_and_leaves_whole_rows(tmp_path, option):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    words, path = f"--{option}=a --mode=L --lrn --repeats-per-prb=99 ic3", tmp_path / "a"
    run = benchpy(words, report=False, cwd=tmp_path, preexec_fn=limit_files)
    assert run.status == 2 and "cannot write the report" in run.err
    if option == "junit":
        assert marks(path.read_text())[-2:] == ["skipped", "error"]
    else:
        rows = (
            read_rows(path) if option == "csv" else map(json.loads, path.read_text().splitlines())
        )
        assert {str(row["format"]) for row in rows} == {"1"}


def test_so_is_a_full_standard_output():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([*COMMAND, "--lrn", "ic3"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr == b"benchpy: error: cannot write the output: No space left on device\n"


@pytest.mark.parametrize("last", ["--junit=/nowhere/a", "--junit=./kept"])
def test_one_bad_path_leaves_the_other_reports_alone(tmp_path, last):
    (tmp_path / "kept").write_text("old")
    run = benchpy(f"--csv=kept --json=fresh {last} --lrn ic3", report=False, cwd=tmp_path)
    assert run.status == 2
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"kept": "old"}


def test_cold_cases_are_timed_and_are_other_problems():
    run = benchpy("--conv --cold-cache=WEI ic8ih9oc8kh3 --cold-cache=all+tlb:8m ic8ih9oc8kh3")
    assert_all_pass(run)
    assert [each.split()[1] for each in run.column("problem")] == [
        "--cold-cache=wei",
        "--cold-cache=all+tlb:8M",
    ]


@pytest.mark.parametrize(("mode", "evicts_src"), [("wei", False), ("all", True)])
def test_what_is_evicted_before_each_call(mode, evicts_src):
    (problem,), events, contexts = problems("--conv ic16ih9oc16kh3"), [], []

    class RecordingHost(Host):
        def cache_flusher(self, buffers, tlb_bytes):
            return lambda: events.append([each.bytes for each in buffers])

    def prepare(problem, inputs, context):
        contexts.append(context)
        return NATIVE.prepare(problem, inputs, context)._replace(run=lambda: events.append("call"))

    checker = Checker(Backend("", prepare), problem, Resources(1, "generic", host=RecordingHost()))
    Trial(checker, 0).start_timing(COLD_CACHE.read(mode)).sample(60, most=2)
    assert len(events) == 4 and events[1::2] == ["call", "call"]
    for name, expected in (("weights", True), ("src", evicts_src)):
        data = contexts[0].tensor(name).data
        assert any(np.shares_memory(each, data) for each in events[0]) == expected
