"""Long runs: continuing one, merging its shards, and the failures that are known."""

import csv
import json
import os
import random
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest
from support import COMMAND, benchpy, read_rows

import benchpy as api

# It fails the problems whose names start with "bad", or with its argument.
KERNEL = """
import benchpy

def reorder(problem, tensors):
    with open("ran", "a") as log:
        print(problem.shape, file=log)
    is_wrong = problem.shape.name.startswith(benchpy.backend_argument() or "bad")
    tensors["dst"][...] = tensors["src"] + is_wrong
"""
RUN = "--backend=mine.py --mode=C --reorder 3_nfine 4_nbad 5_nfine 6_nfine"
MEASURED = ("setup_ms",)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL)
    return lambda words: benchpy(words, report=False, cwd=tmp_path)


def unmeasured(rows):
    return [{name: cell for name, cell in row.items() if name not in MEASURED} for row in rows]


def keep_lines(path, count, more_bytes=0):
    data = path.read_bytes()
    path.write_bytes(data[: len(b"".join(data.splitlines(True)[:count])) + more_bytes])


@pytest.mark.parametrize("count", [300, pytest.param(6000, marks=pytest.mark.full)])
def test_a_run_that_is_killed_at_random_moments_ends_with_the_rows_of_an_unbroken_one(
    tmp_path, count
):
    (tmp_path / "many").write_text(" ".join(f"{n % 7 + 1}_n{n}" for n in range(count)))
    words = [*COMMAND, "--mode=R", "--threads=1", "--shuffle", "--axis=0", "many"]
    quiet = {"cwd": tmp_path, "stdout": subprocess.DEVNULL, "timeout": 400}
    subprocess.run([*words, "--csv=whole.csv"], check=True, **quiet)
    whole, cut = tmp_path / "whole.csv", tmp_path / "cut.csv"
    words += ["--resume", "--csv=cut.csv", "--json=cut.jsonl"]
    for share in sorted(random.Random(count).sample(range(5, 80), 4)):
        with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not (
                cut.exists() and cut.stat().st_size > whole.stat().st_size * share / 100
            ):
                time.sleep(0.001)
            process.send_signal(signal.SIGKILL)
    subprocess.run(words, check=True, **quiet)
    assert unmeasured(read_rows(cut)) == unmeasured(read_rows(whole))
    lines = (tmp_path / "cut.jsonl").read_text().splitlines()
    assert [json.loads(line)["case"] for line in lines] == list(range(count))


@pytest.mark.parametrize(("option", "lines"), [("--csv=a", 3), ("--json=a", 2)])
def test_resume_keeps_the_rows_and_their_failures_and_drops_a_torn_one(
    run, tmp_path, option, lines
):
    run(f"{option} {RUN}")
    keep_lines(tmp_path / "a", lines, more_bytes=40)
    before = (tmp_path / "a").read_bytes()[:-40]
    (tmp_path / "ran").unlink()
    resumed = run(f"--resume {option} --junit=a.xml {RUN}")
    assert (resumed.status, resumed.err) == (1, "benchpy: keeping 2 finished cases of 4\n")
    assert "tests:4 passed:3 " in resumed.out
    assert set((tmp_path / "ran").read_text().split()) == {"5_nfine", "6_nfine"}
    assert (tmp_path / "a").read_bytes().startswith(before)
    suite = ElementTree.parse(tmp_path / "a.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "1")
    assert run("report a").status == 0


def test_a_case_that_lacks_the_row_of_one_back_end_runs_again(run, tmp_path):
    words = f"--csv=a.csv {RUN} --backend=native,mine.py"
    run(words)
    whole = read_rows(tmp_path / "a.csv")
    keep_lines(tmp_path / "a.csv", 4)
    assert "it has 1 of the 4 cases" in run("report a.csv").err
    run(f"--resume {words}")
    assert unmeasured(read_rows(tmp_path / "a.csv")) == unmeasured(whole)


def test_a_report_that_a_spreadsheet_saved_is_continued_with_its_added_column(run, tmp_path):
    run(f"--csv=a.csv {RUN}")
    header, first, *_ = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([[*header, "remark"], [*first, "seen"]])
    assert "keeping 1 finished" in run(f"--csv=a.csv --resume {RUN}").err
    assert [row["remark"] for row in read_rows(tmp_path / "a.csv")] == ["seen", "", "", ""]


def test_resume_from_python_gives_all_rows(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = api.run(f"--json=a --resume {RUN}")
    keep_lines(tmp_path / "a", 3)
    resumed = api.run(f"--json=a --resume {RUN}")
    assert resumed[0] == whole[0] and not resumed.ok
    assert [row.status for row in resumed] == [row.status for row in whole]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("7_nmore", "another run"),
        ("--seed=1", "another run"),
        ("--backend=mine.py@x", "another run"),
        ("--shard=1/2", "with --shard=1/1"),
        ("--json=notes", "cannot continue"),
        ("--json=line", "no report"),
        ("--json=/dev/null", "only a regular file"),
    ],
)
def test_the_file_of_another_run_is_left_as_it_is(run, tmp_path, change, cause):
    run(f"--csv=a.csv {RUN}")
    (tmp_path / "notes").write_text("my notes\n")
    (tmp_path / "line").write_text("no end")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    refused = run(f"--csv=a.csv --junit=a.xml --resume {RUN} {change}")
    assert refused.status == 2 and cause in refused.err
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "words", ["--resume --lrn ic3", "fuzz --resume --csv=a --lrn", "net vgg16 --resume --csv=a"]
)
def test_resume_is_refused_where_it_would_do_nothing(run, words):
    refused = run(words)
    assert refused.status == 2 and "--resume" in refused.err


def test_start_keeps_the_rows_before_it(run, tmp_path):
    run(f"--csv=a.csv {RUN}")
    whole = read_rows(tmp_path / "a.csv")
    keep_lines(tmp_path / "a.csv", 3)
    os.link(tmp_path / "a.csv", tmp_path / "same.csv")
    (tmp_path / "first.csv").write_bytes((tmp_path / "a.csv").read_bytes())
    assert run(f"--seed=1 --start=2 --csv=a.csv {RUN}").status == 2
    assert run(f"--start=2 --csv=a.csv {RUN}").status == 1
    assert unmeasured(read_rows(tmp_path / "same.csv")) == unmeasured(whole)
    run(f"--start=2 --csv=rest.csv {RUN}")
    assert run("report rest.csv").status == 1
    assert run("report rest.csv first.csv --csv=all.csv").status == 0
    assert unmeasured(read_rows(tmp_path / "all.csv")) == unmeasured(whole)


def test_report_merges_shards_and_names_what_is_missing(run, tmp_path):
    for number in (1, 2, 3):
        run(f"--shard={number}/3 --csv={number}.csv --json={number}.jsonl {RUN}")
    merged = run("report 3.csv 1.jsonl 2.csv --csv=all.csv --json=all.jsonl")
    assert (merged.status, merged.out) == (0, "4 rows: 3 passed, 1 failed\n")
    shards = [row for number in (1, 2, 3) for row in read_rows(tmp_path / f"{number}.csv")]
    assert read_rows(tmp_path / "all.csv") == sorted(shards, key=lambda row: row["case"])
    assert run("report all.jsonl").status == 0

    missing = run("report 1.csv 3.csv --csv=some.csv")
    assert missing.status == 1 and "shard 2 of 3 is missing" in missing.err
    assert len(read_rows(tmp_path / "some.csv")) == 3
    keep_lines(tmp_path / "1.csv", 2)
    stopped = run("report 1.csv all.csv")
    assert stopped.status == 1
    assert "1.csv is incomplete: it has 1 of the 2 cases of shard 1 of 3" in stopped.err
    assert run("compare 1.csv 1.csv").status == 3
    keep_lines(tmp_path / "1.csv", 1)
    assert "1.csv is incomplete" in run("report 1.csv all.csv").err


def test_shards_without_a_case_are_not_missing(run):
    for number in (1, 2):
        run(f"--shard={number}/2 --csv={number}.csv --mode=L --lrn ic3")
    assert run("report 1.csv 2.csv").status == 0


@pytest.mark.parametrize(
    "text",
    [
        "--reorder --sdt=f32 4_nbad\n--reorder 5_nfine\n",
        "\ufeff# Known.\r\n\r\nreorder 4_nbad  # why\r\nbenchpy --mode=P --reorder '5_nfine'\r\n",
        "1:FAILED (2 ms) __REPRO: --backend=mine.py --reorder --sdt=f32 --ddt=f32 --stag=abx "
        "--dtag=abx 4_nbad\n2:FAILED (2 ms) __REPRO: --reorder --sdt=f32 --ddt=f32 --stag=abx "
        "--dtag=abx 5_nfine\n",
    ],
)
def test_a_known_failure_is_shown_but_does_not_fail_the_run(run, tmp_path, text):
    (tmp_path / "known").write_text(text, newline="")
    excused = run(f"--known-failures=known --junit=a.xml {RUN}")
    assert excused.status == 0 and "1:FAILED" in excused.out
    assert "known failures: 1\na known failure that now passes: " in excused.out
    assert ElementTree.parse(tmp_path / "a.xml").find("testsuite").get("failures") == "0"
    assert run(f"--known-failures=known {RUN} 7_nbad").status == 1


def test_a_failure_of_one_back_end_excuses_no_other_in_the_same_run(run):
    run(f"--csv=old.csv {RUN}")
    assert run(f"--known-failures=old.csv {RUN} --backend=mine.py@b").status == 0
    assert run(f"--known-failures=old.csv {RUN} --backend=mine.py,mine.py@b").status == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--known-failures=absent", "cannot read"),
        ("--known-failures=wrong", "line 2: "),
        ("--known-failures=empty --csv=empty", "is an input"),
    ],
)
def test_a_mistake_in_the_known_failures_stops_the_run(run, tmp_path, words, cause):
    (tmp_path / "wrong").write_text("--lrn ic3\n--lrn ic\n")
    (tmp_path / "empty").touch()
    refused = run(f"{words} {RUN}")
    assert refused.status == 2 and cause in refused.err


def test_compare_goes_by_the_statuses_of_reports_without_times(run, tmp_path):
    run(f"--csv=bad.csv {RUN}")
    run(f"--csv=good.csv {RUN} --backend=mine.py@none --threads=1")
    assert run("compare good.csv good.csv").status == 0
    assert run("compare good.csv bad.csv").status == 1
    assert run("compare good.csv bad.csv --known-failures=bad.csv --csv=a.csv").status == 0
    assert [row["verdict"] for row in read_rows(tmp_path / "a.csv")] == [
        *("same", "known", "same", "same")
    ]
    fixed = run("compare bad.csv good.csv --known-failures=bad.csv")
    assert fixed.status == 0 and "now passes: reorder" in fixed.out


def test_a_known_failure_does_not_block_a_gate(run, tmp_path):
    (tmp_path / "known").write_text("--reorder 4_nbad")
    words = "mine.py mine.py --budget=0.01 -- --reorder 4_nbad"
    assert run(f"gate {words}").status == 1
    assert run(f"gate --known-failures=known {words}").status == 0
    assert run(f"gate {words} 5_nbad --known-failures=known").status == 1
