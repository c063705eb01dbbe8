"""benchpy reads and prints what benchdnn does. data/expected.tsv is output of benchdnn v3.13.1."""

import csv

import pytest
from support import ROOT, benchpy

from benchpy.drivers import DRIVERS
from benchpy.syntax.job import Job

SUITES = ROOT.parent / "shared" / "benchdnn"
# benchdnn counts no operations for the others.
COUNTED = ("conv", "rnn")


def read_table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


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


@pytest.mark.skipif(not SUITES.is_dir(), reason="oneDNN's own batch files are not at hand")
@pytest.mark.parametrize("driver", DRIVERS)
def test_onednns_own_suites_list_as_many_cases_as_in_benchdnn(driver):
    rows = [row for row in read_table(SUITES / "counts.tsv") if row["driver"] == driver]
    assert rows
    for row in rows:
        job = Job([f"--{driver}", f"--batch={SUITES / row['file']}"])
        assert sum(1 for _ in job.cases()) == int(row["cases"]), row["file"]
