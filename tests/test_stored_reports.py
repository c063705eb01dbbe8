"""The reports of a release open whole in this version, and its workers answer this one."""

import json
import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pandas as pd
import pytest
from support import ROOT, assert_all_pass, read_rows
from support import benchpy as command

from benchpy.reports import stored

STORED = ROOT / "tests" / "data" / "reports"
CSV, JSON_LINES = STORED / "05ea608.csv", STORED / "05ea608.jsonl"
ROWS = read_rows(CSV)
MEASURED = "error_ratio time_min_ms time_median_ms time_spread samples setup_ms gflops gbps"
# The command that wrote each of them, in FOLDER. It has every kind of row.
FOLDER = ROOT / "tests" / "kernels"
REPORT = (
    "--backend=native,faulty.py --threads=1 --isa=generic --fix-times-per-prb=3"
    " --reorder 2x3_n=a,b --pool ic1iw4kw2 --alg=avg_np ic1iw1ow2kw1pw1 --lrn ic3"
    " --conv --dir=FWD_B,BWD_WB mb0ic3ih5oc4kh3 --conv --alg=direct,wino ic8ih9oc8kh1"
)


def test_the_same_command_writes_the_same_columns_first(tmp_path):
    run = command(f"--json={tmp_path}/a.jsonl {REPORT}", cwd=FOLDER)
    columns = list(ROWS[0])

    def comparable(rows):
        """Of what is measured, only whether it is there."""
        # The cause of an invalid case now follows the released words. Mistrust has one too.
        rows = [
            row | {"reason": re.sub("^(Invalid case):.*", r"\1", row["reason"])} for row in rows
        ]
        rows = [row | {"reason": ""} if row["status"] == "MISTRUSTED" else row for row in rows]
        masks = ({name: bool(row[name]) for name in MEASURED.split()} for row in rows)
        return [
            list((row | mask | {"cpu": "", "version": ""}).items())[: len(columns)]
            for row, mask in zip(rows, masks, strict=True)
        ]

    assert (run.status, comparable(run.rows)) == (1, comparable(ROWS))
    old, new = (
        [json.loads(line) for line in path.read_text().splitlines()]
        for path in (JSON_LINES, tmp_path / "a.jsonl")
    )
    assert comparable(new) == comparable(old)


@pytest.mark.parametrize("path", [CSV, JSON_LINES], ids=["csv", "jsonl"])
def test_a_report_is_read_whole(path):
    frame, expected = (
        stored.read(str(path)),
        pd.read_json(JSON_LINES, lines=True, precise_float=True),
    )
    assert set(frame.status) == {"PASSED", "FAILED", "SKIPPED", "MISTRUSTED"}
    texts = ["problem", "name", "backend", "impl", "status", "reason", "isa", "cpu", "repro"]
    read = [*texts, "ops", "bytes", "time_min_ms", "time_spread"]
    pd.testing.assert_frame_equal(frame[read], expected[read], check_dtype=False, rtol=1e-5)


def test_compare_joins_every_row_of_the_two_reports():
    verdicts = {"PASSED": "same", "MISTRUSTED": "same", "FAILED": "failed", "SKIPPED": "skipped"}
    run = command(["compare", CSV, JSON_LINES])
    assert run.status == 1
    assert [(row["problem"], row["setting"], row["verdict"]) for row in run.rows] == [
        (row["problem"], f"backend={row['backend']}", verdicts[row["status"]]) for row in ROWS
    ]


@pytest.mark.parametrize("path", [CSV, JSON_LINES], ids=["csv", "jsonl"])
def test_report_shows_every_row(path, tmp_path):
    assert command(["report", path, "--html=a.html"], report=False, cwd=tmp_path).status == 0
    page = (tmp_path / "a.html").read_text()
    table = ElementTree.fromstring(re.search(r'(?s)<tbody id="rows">.*?</tbody>', page)[0])
    shown = [["".join(cell.itertext()) for cell in line[:4]] for line in table]
    statuses = (r["status"] + f" ({r['reason']})" * bool(r["reason"]) for r in ROWS)
    assert sorted(shown) == sorted(
        [row["problem"], row["backend"], row["impl"], status]
        for row, status in zip(ROWS, statuses, strict=True)
    )


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_merging_keeps_every_cell(path, tmp_path):
    option = "--csv" if path.suffix == ".csv" else "--json"
    run = command(["report", path, f"{option}=copy"], report=False, cwd=tmp_path)
    assert run.status == 0 and "does not say whether its run was complete" in run.out
    assert (tmp_path / "copy").read_text() == path.read_text()


@pytest.mark.full
def test_this_version_runs_the_kernels_of_the_last_release(tmp_path):
    folders = ("benchpy", "reference", "inputs")
    archive = subprocess.run(["git", "archive", "0bfdad0", *folders], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("it needs the git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    for name in folders[1:]:
        shutil.move(tmp_path / name, tmp_path / "benchpy")
    for runtime in (ROOT / "benchpy" / "kernels").glob("_runtime*.so"):
        shutil.copy(runtime, tmp_path / "benchpy" / "kernels")
    (tmp_path / "benchpy/kernels/on_demand.txt").write_text("generic")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    words, env = (
        f"--backend=native@{python} --isa=generic",
        os.environ | {"CFLAGS": "-DQUICK_BUILD -O0"},
    )
    assert_all_pass(command(f"{words} --pool ic3ih9kh3 --matmul 9x8:8x7", env=env))
    (tmp_path / "net").write_text("--lrn ic3ih4 --eltwise 2x3x4x4")
    assert_all_pass(command(f"net {tmp_path}/net {words}", env=env))
    assert (tmp_path / "benchpy/kernels/_generic.abi3.so").exists()
