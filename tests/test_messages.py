"""What the screen, `compare` and the page say about a case."""

import re
import sys
from unicodedata import normalize

import pytest
from support import benchpy

from benchpy.regression.compare import compare
from benchpy.reports import figures, stored, wrapping
from benchpy.reports.comparison import show

INVALID = "--eltwise --dir=BWD_D --inplace=true 8x8"
HEADER = "problem,backend,status,time_min_ms,ops,bytes,threads,cpu"
PERF = "perf,cpu,jit,,--mode=P --lrn ic3,0.5,0.1,2,2,9,1\n"


def outcome_of(folder, old, new):
    paths = str(folder / "old"), str(folder / "new")
    for name, text in (("old", old), ("new", new)):
        (folder / name).write_text(text, encoding="utf-8")
    return compare(paths, 0.05, 0.1, False, False)


def test_an_invalid_case_has_its_cause_everywhere_but_in_the_status_line(tmp_path):
    run = benchpy(f"--junit=a.xml {INVALID} -v1 8x8", cwd=tmp_path)
    reason = run.rows[0]["reason"]
    assert re.fullmatch("Invalid case: .*in place.*", reason)
    first, _, cause, second = run.out.splitlines()[:4]
    assert (first[:28], cause) == ("0:SKIPPED (Invalid case) (0 ", reason)
    assert second.startswith("1:SKIPPED (Invalid case) (0 ms)")
    assert reason in (tmp_path / "a.xml").read_text()


def test_the_default_line_has_the_kernels_time_and_small_rates():
    run = benchpy("--sum 1")
    pattern = r"\(\d+ ms\) \(([\d.]+) GFLOPS, ([\d.]+) GB/s\) \(([\d.]+) ms/call\) __REPRO"
    stated = [float(run.rows[0][name]) for name in ("gflops", "gbps", "time_min_ms")]
    assert list(map(float, re.search(pattern, run.out).groups())) == pytest.approx(stated, rel=0.06)
    assert list(map(figures.rate, (0, 0.00001234, 171.74))) == ["0.0", "0.000012", "171.7"]


def test_a_mismatch_row_wraps_between_its_numbers(monkeypatch):
    row = "[  18][DIFF_SRC][0:0:0:18] exp_f32:-0.0363769531 exp:      0.9375 got:-0.0366210938 "
    row += "diff:0.000244141 rdiff:6.71141e-05 bound:       0"
    monkeypatch.setenv("COLUMNS", "100")
    assert list(wrapping.fitted([row])) == [row]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = list(wrapping.fitted([row]))
    assert max(map(len, lines)) <= 100
    assert " ".join(lines).split() == re.sub(": +", ":", row).split()


def test_compare_mentions_warnings_and_says_which_way_its_ratio_goes(tmp_path, capsys):
    old = f"{HEADER}\nlrn ic3,native,PASSED,2,1,1,1,x\n"
    rows = "".join(f"lrn ic3,native,PASSED,2,1,1,1,x,{each}\n" for each in ("", "a", "a", "b"))
    new = f"{HEADER},warning\n{rows}"
    assert outcome_of(tmp_path, new, old).outcomes[0].reason == "baseline: a; b"
    show(outcome_of(tmp_path, old, new))
    assert re.search(r"(?s)above 1 is slower.*\(candidate: a; b\)", capsys.readouterr().out)


def test_printed_warnings_are_read_back(tmp_path):
    status = "0:PASSED (1 ms) __REPRO: --mode=P --lrn ic3\n"
    (tmp_path / "out").write_text(f"warning: a\n{PERF}{PERF}warning: b\n{status}{PERF}")
    assert stored.read(str(tmp_path / "out")).warning.tolist() == ["a", "", "b"]


@pytest.mark.parametrize(
    "pasted",
    [
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: text.replace("0:FAILED", "\x1b[31m0:FAILED\x1b[0m"),
        lambda _: f"```csv\n{HEADER}\nlrn ic2,,FAILED,,,,,\nlrn ic3,,EXECUTED,2,,,,\n```\n",
    ],
)
def test_a_pasted_report_keeps_its_failures(tmp_path, pasted):
    text = f"hello\n0:FAILED (1 ms) __REPRO: --mode=P --lrn ic2\n{PERF}"
    (tmp_path / "out").write_bytes(pasted(text).encode())
    assert stored.read(str(tmp_path / "out")).status.tolist() == ["FAILED", "EXECUTED"]


def test_compare_joins_composed_and_decomposed_names(tmp_path):
    text = f"{HEADER}\nlrn ic3ncaf\xe9,native,PASSED,2,1,1,1,x\n"
    found = outcome_of(tmp_path, text, normalize("NFD", text))
    assert [each.verdict for each in found.outcomes] == ["same"]


@pytest.mark.parametrize(("phase", "is_noted"), [("create_pd", True), ("create_prim", False)])
def test_compare_notes_that_benchdnn_flushes_denormals(tmp_path, phase, is_noted):
    ours = f"{HEADER}\nlrn ic3,native,PASSED,2,1,1,1,x\n"
    found = outcome_of(tmp_path, f"{PERF}total: 0.01s; {phase}: 0.00s (25%);\n", ours)
    assert any("denormals" in each for each in found.notes) == is_noted


def test_the_page_labels_gaps_points_and_warnings(tmp_path):
    page = pytest.importorskip("benchpy.reports.page")
    (tmp_path / "a.csv").write_text(
        f"{HEADER},warning\n"
        "lrn ic3,one,PASSED,2,900,100,1,x,<b>disturbed\n"
        "lrn ic3,two,FAILED,,900,100,1,x,\n"
        "lrn ic4,one,PASSED,2,100,900,1,x,\n"
        "lrn ic4,two,PASSED,3,100,900,1,x,\n"
    )
    html = page.render([("a.csv", stored.read(str(tmp_path / "a.csv")))])
    speeds, _, roofline = re.findall("(?s)<svg.*?</svg>", html)
    assert ">FAILED<" in speeds
    assert all(each in roofline for each in (">lrn ic3<", ">lrn ic4<", ">peak: ", ">memory: "))
    assert "&lt;b&gt;disturbed" in html and "1 thread<" in html
