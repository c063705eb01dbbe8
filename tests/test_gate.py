"""`benchpy gate`, on kernels that state their own times, so that no verdict rests on the clock."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from support import benchpy

# A copy. As the candidate, it does what the problem's name says.
KERNEL = """
import benchpy, os

def prepare(problem, inputs, context):
    name, is_new = problem.shape.name, __file__.endswith("new.py")
    src, dst = context.tensor("src").data, context.tensor("dst").data
    if name == "neither" or name == ("dropped" if is_new else "added"):
        raise benchpy.Unsupported("no")
    def run():
        dst[...] = src + (name == ("wrong" if is_new else "repaired"))
    def time_calls(calls):
        if is_new and name == "crashes" and os.path.exists("checked"):
            os.abort()
        run()
        return calls * 1e-3 * (float(name) if is_new and name[0].isdigit() else 1)
    if name == "last":
        open("checked", "w").close()
    return benchpy.Plan("mine", run, context.outputs, time_calls=time_calls)
"""


@pytest.fixture
def gate(tmp_path):
    for name in ("old.py", "new.py"):
        (tmp_path / name).write_text(KERNEL)

    def run(names, options=""):
        problems = " ".join(f"3_n{name}" for name in names.split())
        words = f"gate old.py new.py {options} -- --threads=1 --reorder {problems}"
        return benchpy(words, cwd=tmp_path)

    return run


def test_every_kind_of_regression_is_named(gate, tmp_path):
    names = "1.2 1.04 0.5 wrong dropped crashes repaired added neither last"
    run = gate(names, "--budget=400 --markdown=a.md --junit=a.xml")
    assert " ".join(run.column("verdict")) == (
        "slower same faster failed failed failed fixed new skipped same"
    )
    assert run.status == 1
    assert run.column("ratio")[:3] == ["1.2", "1.04", "0.5"]
    assert run.column("rounds")[:2] == ["12", "8"]
    assert "SIGABRT" in run.rows[5]["reason"] and "[DST]" in run.out
    assert "slower: benchpy gate old.py new.py -- --threads=1 --reorder " in run.out
    assert run.out.endswith("FAILED: 3 failed, 1 slower\n")
    assert "| **slower** | 1.200 |" in (tmp_path / "a.md").read_text()
    suite = ElementTree.parse(tmp_path / "a.xml").find("testsuite")
    assert [suite.get(each) for each in ("tests", "failures", "errors")] == ["10", "4", "0"]


def test_the_threshold_is_the_users(gate):
    run = gate("1.2", "--threshold=25% --budget=400")
    assert (run.status, run.column("verdict")) == (0, ["same"])


@pytest.mark.parametrize(
    ("names", "status", "conclusion"),
    [
        ("1", 3, "UNDECIDED: 1 inconclusive"),
        ("1 wrong", 1, "FAILED: 1 failed"),
        ("added", 3, "no time was compared"),
        ("neither", 1, "no case was executed"),
    ],
)
def test_without_evidence_nothing_passes(gate, names, status, conclusion):
    run = gate(names, "--budget=0.01")
    assert run.status == status
    assert conclusion in run.out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("native -- --pool ic1iw4kw2", "two back ends first"),
        ("native native -- --backend=torch --pool ic1iw4kw2", "no --backend"),
        ("native native --threshold=0.05 -- --pool ic1iw4kw2", "could be 0.05% or 5%"),
        ("native native --budget=nan -- --pool ic1iw4kw2", "number of seconds"),
        ("native native", "names no problem"),
        ("native@/nowhere/python native -- --pool ic1iw4kw2", "no such program"),
        ("native@/bin/true native -- --pool ic1iw4kw2", "a Python with benchpy installed"),
    ],
)
def test_mistakes(words, cause):
    run = benchpy(f"gate {words}")
    assert (run.status, run.rows) == (2, [])
    assert cause in run.err


def test_another_python_runs_its_own_benchpy(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    words = "--mode=C --pool ic1iw4kw2"
    ours = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert benchpy(f"--backend=native@{sys.executable} {words}").column("status") == ["PASSED"]
    run = benchpy(f"--backend=native@{tmp_path}/bare/bin/python {words}", env=ours)
    assert run.status == 2
    assert "No module named 'benchpy'" in run.err
