"""Programs and reports made for a release keep working. released/record.py stored each release."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import pandas as pd
import pytest
from outcomes import outcome_of
from released.reader import read_facts
from released.record import REPORT, signature
from support import ROOT, assert_all_pass, read_rows
from support import benchpy as command

import benchpy
from benchpy.reports import stored

FOLDER = ROOT / "tests" / "released"
RELEASED = FOLDER / "05ea608"
CSV, JSON_LINES = RELEASED / "reports/run.csv", RELEASED / "reports/run.jsonl"
ROWS = read_rows(CSV)
MEASURED = "error_ratio time_min_ms time_median_ms time_spread samples setup_ms gflops gbps"


def documented_words(example):
    """Of the command in an example's docstring."""
    return re.search(r"(?m)^benchpy (.*)", (RELEASED / "examples" / example).read_text())[1]


@pytest.mark.parametrize("example", ["c_kernel.py", "numpy_kernel.py"])
def test_a_kernel_passes_the_command_in_its_docstring(example):
    run = command(f"--fix-times-per-prb=1 {documented_words(example)}", cwd=RELEASED)
    assert_all_pass(run)
    assert set(run.column("backend")) == {"native", f"examples/{example}"}


@pytest.mark.parametrize(
    ("example", "words", "reasons"),
    [
        (
            "c_kernel.py",
            "--eltwise 9 --attr-post-ops=tanh 9 --reset --dt=bf16 9 --reset --dir=BWD_D 9",
            ["", *["only f32, without post-ops"] * 2, "only relu, forward"],
        ),
        (
            "numpy_kernel.py",
            "--pool ic1iw9kw2 ic1iw9kw2dw1 ic1iw9kw2pw2 --alg=avg_np ic1iw9kw2",
            [
                "",
                "only f32, without dilation or post-ops",
                "a window lies wholly in padding",
                "only max and avg_p, forward",
            ],
        ),
    ],
)
def test_a_kernel_still_declines_what_it_lacks(example, words, reasons):
    run = command(f"--backend=examples/{example} --mode=C --fill=all {words}", cwd=RELEASED)
    assert list(map(outcome_of, run.rows)) == [f"SKIPPED ({r})" if r else "PASSED" for r in reasons]


def test_the_example_suite_passes(tmp_path):
    suite = [sys.executable, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider"]
    suite += ["-p", "no:hypothesispytest", RELEASED / "examples/test_my_kernels.py"]
    done = subprocess.run(suite, capture_output=True, text=True, cwd=tmp_path, timeout=400)
    assert done.stdout.splitlines()[-1].startswith("9 passed in "), done.stdout


@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_the_log_of_the_example_model_replays():
    script, env = RELEASED / "examples/resnet.py", os.environ | {"ONEDNN_VERBOSE": "1"}
    log = subprocess.check_output([sys.executable, script], env=env, text=True, timeout=200)
    run = command("replay - --mode=C --strict", input=log)
    assert_all_pass(run)
    assert sum(map(int, run.column("calls"))) == log.count(",exec,")


def test_every_public_name_is_still_there():
    names = (RELEASED / "all.txt").read_text().split()
    assert [name for name in names if name in benchpy.__all__ and getattr(benchpy, name)] == names


def test_every_public_function_takes_the_same_arguments():
    """It may have gained parameters with defaults, after the others."""
    lines = (RELEASED / "signatures.txt").read_text().splitlines()
    assert [signature(each.partition("(")[0], each.count(",") + 1) for each in lines] == lines


def test_a_kernel_reads_the_same_from_its_problem_and_context():
    facts = read_facts(RELEASED)
    words = f"--backend=reader.py --mode=C --threads=3 --isa=generic {' --reset '.join(facts)}"
    run = command(words, cwd=FOLDER, env=os.environ | {"RELEASED": str(RELEASED)})
    assert run.column("reason") == [f"{len(each)} facts hold" for each in facts.values()], run.out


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
