"""Users' kernels with bugs planted in them must fail, and their right twins must pass."""

import runpy
import sys

import numpy as np
import pytest
from support import ROOT, assert_all_pass, benchpy

from benchpy.drivers import DRIVERS

KERNELS = ROOT / "tests" / "kernels"


@pytest.fixture
def planted(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(KERNELS), *sys.path])
    with np.errstate():
        return runpy.run_path(KERNELS / "planted.py")


def run(file, bugs, fill):
    batch = "\n".join(f"{bug.problem}n{name}" for name, bug in bugs.items())
    return benchpy(f"--backend={file} --fill={fill} --mode=C -v1 -", input=batch, cwd=KERNELS)


def assert_each_is_caught(bugs, fill):
    reports = run("planted.py", bugs, fill).out.split("\n=")[0].split("run: ")[1:]
    for (name, bug), report in zip(bugs.items(), reports, strict=True):
        assert ":FAILED" in report and bug.symptom in report, name
        assert "Traceback" not in report or bug.symptom == "read-only", report


def test_the_right_twins_pass_every_fill(planted):
    assert_all_pass(twins := run("twins.py", planted["BUGS"], "all"))
    assert set(twins.column("driver")) == set(DRIVERS)


def test_most_bugs_fail_under_the_default_fill(planted):
    assert_each_is_caught(planted["UNDER_THE_DEFAULT_FILL"], "default")


def test_the_others_need_and_fail_the_named_fills(planted):
    assert_all_pass(run("planted.py", planted["ONLY_UNDER_OTHER_FILLS"], "default"))
    assert_each_is_caught(planted["ONLY_UNDER_OTHER_FILLS"], "all")
