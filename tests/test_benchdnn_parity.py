"""benchpy reads and prints what benchdnn does. data/expected.tsv is output of benchdnn v3.13.1."""

import pytest
from outcomes import assert_recorded
from support import ROOT, SUITES, benchpy, needs_suites, read_table, smoke_files, suite_files

from benchpy.drivers import DRIVERS
from benchpy.syntax.job import Job

# benchdnn counts no operations for the others.
COUNTED = ("conv", "deconv", "ip", "rnn", "matmul", "sdpa")


@pytest.mark.parametrize("driver", DRIVERS)
def test_repro_text_and_operation_counts_match(driver):
    table = read_table(ROOT / "tests" / "data" / "expected.tsv")
    rows = [row for row in table if row["command"].startswith(f"--{driver} ")]
    run = benchpy("--mode=C -", input="\n".join(row["command"] for row in rows))
    printed = [line.split("__REPRO: ")[1] for line in run.out.splitlines() if "__REPRO" in line]
    assert set(run.column("status")) == {"PASSED"}
    assert printed == [row["repro"] for row in rows]
    if driver in COUNTED:
        expected = [float(row["ops"]) for row in rows]
        assert list(map(float, run.column("ops"))) == pytest.approx(expected, rel=1e-5)


@needs_suites
@pytest.mark.full
def test_onednns_smoke_files_pass():
    run = benchpy(f"--mode=C {smoke_files()}")
    assert_recorded(run, "suites", by_number=True)


@needs_suites
@pytest.mark.parametrize("driver", DRIVERS)
def test_onednns_own_suites_list_as_many_cases_as_in_benchdnn(driver):
    rows = [row for row in suite_files() if row["driver"] == driver]
    assert rows
    for row in rows:
        job = Job([f"--{driver}", f"--batch={SUITES / row['file']}"])
        assert sum(1 for _ in job.cases()) == int(row["cases"]), row["file"]
