"""`benchpy compare` and `benchpy report`, and the stored reports that they read."""

import csv
import json
import re
from html.parser import HTMLParser
from io import StringIO
from xml.etree import ElementTree

import pandas as pd
import pytest
from support import ROOT, benchpy, read_rows

from benchpy.errors import InputError
from benchpy.regression.compare import compare
from benchpy.reports import stored

NAMES = ["=1+1", "<script>", "[red]", "a,b", "$(x)$", "a|b`c*"]
STORED = ROOT / "tests/data/format_1"
ROWS = read_rows(STORED.with_suffix(".csv"))
TIMED = [row for row in ROWS if row["time_min_ms"]]
BENCHDNN = """\
Template entries: perf,%engine%,%impl%,%name%,%prb%,%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%
perf,engine,impl,name,prb,Gops,max_ctime,min_time,min_Gflops,avg_time,avg_Gflops
perf,cpu,jit:avx2,a,b,--mode=P --conv --skip-impl=ref,gemm ic2iw5oc2ow3kw3pw0na,b,0.5,0.1,{},2,9,1
1:SKIPPED (Invalid case) (0 ms) __REPRO: --mode=P --pool --alg=avg_np ic2iw4ow7kw2pw2
perf,cpu,,,--mode=P --pool --alg=avg_np ic2iw4ow7kw2pw2,0,0,0,0,0,0
2:UNIMPLEMENTED (0 ms) __REPRO: --mode=P --lrn ic3
perf,cpu,,,--mode=P --lrn ic3,0,0,0,0,0,0
tests:3 passed:1 skipped:1 mistrusted:0 unimplemented:1 invalid_arguments:0 failed:1 listed:0
"""  # noqa: E501


def saved(rows, columns=None, **dialect):
    text = StringIO()
    writer = csv.DictWriter(text, columns or list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def edited(**cells):
    return [ROWS[0] | cells, *ROWS[1:]]


def with_commas(rows):
    return [{k: re.sub(r"^(\d+)\.(?=[\de-]+$)", r"\1,", v) for k, v in r.items()} for r in rows]


@pytest.fixture
def file(tmp_path):
    def write(content, name="new.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


def against_stored(path, force=False):
    return compare((f"{STORED}.csv", path), 0.05, 0.1, force, False)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_format_1_opens_whole(suffix):
    frame = stored.read(f"{STORED}{suffix}")
    assert frame.problem.tolist() == [row["problem"] for row in ROWS]
    assert frame.time_min_ms.dropna().tolist() == pytest.approx(
        [float(row["time_min_ms"]) for row in TIMED], rel=1e-5
    )
    assert frame["name"].tolist()[: len(NAMES)] == NAMES


RESAVED = {
    "a BOM and blank rows": "\ufeff" + saved(ROWS).replace("\r\n", "\n,,,\n\n"),
    "semicolons and decimal commas": saved(with_commas(ROWS), delimiter=";"),
    "quoted decimal commas": saved(with_commas(ROWS), quoting=csv.QUOTE_ALL),
    "tabs": saved(ROWS, delimiter="\t"),
    "a separator line and a title": "sep=;\nOur runs\n" + saved(ROWS, delimiter=";"),
    "other columns": saved(ROWS, ["notes", *reversed(ROWS[0]), ""]),
    "capitals": saved(
        [{k.upper(): v for k, v in (r | {"status": r["status"].title()}).items()} for r in ROWS]
    ),
    "thousands": saved([row | {"ops": f"{int(row['ops']):,}"} for row in ROWS]),
    "joined shards": saved(ROWS[:2]) + "\ufeff" + saved(ROWS[2:]),
}


@pytest.mark.parametrize("way", RESAVED)
def test_a_csv_saved_again_reads_the_same(file, way):
    pd.testing.assert_frame_equal(stored.read(file(RESAVED[way])), stored.read(f"{STORED}.csv"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no case"),
        (saved(ROWS).splitlines()[0], "holds no case"),
        (saved(ROWS).encode("utf-16"), "UTF-16"),
        ("some,other\nfile,here", "no column named problem"),
        (saved(ROWS).replace("time_min_ms", "time min"), "no column is named time_min_ms"),
        (saved(ROWS).replace("gbps", "status"), "two columns are named status"),
        (saved(ROWS)[:-20], "cut short"),
        (saved(edited(time_min_ms="1,234")), "could be 1.234 or 1234"),
        (saved(edited(time_min_ms="01. Feb")), "line 2: time_min_ms is '01. Feb'"),
        (saved(edited(time_min_ms="nan")), "not a number"),
        (saved(edited(time_min_ms="0.00")), "round it"),
        (saved(edited(status="PASED")), "did you mean PASSED"),
        (saved(edited(format="2")), "upgrade"),
        ('{"problem": "conv", "sta', "line 1: it is not one whole JSON object"),
        (BENCHDNN.format(1)[:250], "does not fit its template"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_what_cannot_be_read_gets_its_cause(file, content, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        stored.read(file(content))


@pytest.mark.parametrize(
    ("rows", "verdict", "status"),
    [
        (ROWS, "same", 0),
        (edited(time_min_ms=str(2 * float(ROWS[0]["time_min_ms"]))), "slower", 1),
        (edited(time_min_ms=str(0.5 * float(ROWS[0]["time_min_ms"]))), "faster", 0),
        (edited(time_min_ms=""), "inconclusive", 3),
        (edited(status="FAILED"), "failed", 1),
        (edited(status="SKIPPED"), "failed", 1),
        (ROWS[1:], "failed", 1),
        (ROWS + edited(status="FAILED"), "failed", 1),
        (ROWS + ROWS + edited(time_min_ms="999"), "same", 0),
        ([row | {"backend": "mine.py"} for row in ROWS], "same", 0),
    ],
)
def test_verdicts(file, rows, verdict, status):
    found = against_stored(file(saved(rows)))
    assert (found.outcomes[0].verdict, found.conclusion()[0]) == (verdict, status)


@pytest.mark.parametrize(("column", "value"), [("cpu", "Z80"), ("isa", "neon"), ("threads", "77")])
def test_another_machine_is_refused_unless_forced(file, column, value):
    path = file(saved([row | {column: value} for row in ROWS]))
    with pytest.raises(InputError, match=f"differs.*{value}.*--force"):
        against_stored(path)
    assert against_stored(path, force=True).conclusion()[0] == 0


def test_rows_of_several_back_ends_meet_their_own(file):
    other = [row | {"backend": "onednn", "time_min_ms": "7"} for row in TIMED]
    paths = file(saved(TIMED + other), "old.csv"), file(saved(other[1:] + TIMED))
    found = compare(paths, 0.05, 0.1, False, False)
    assert [(e.verdict, e.setting) for e in found.outcomes if e.verdict != "same"] == [
        ("failed", "backend=onednn")
    ]


def test_benchdnns_output_compares(file):
    paths = file(BENCHDNN.format(1.5), "old.txt"), file(BENCHDNN.format(3))
    assert [(e.problem, e.verdict, e.ratio) for e in compare(paths, 0.05, 0.1, 0, 0).outcomes] == [
        ("conv --skip-impl=ref,gemm ic2iw5oc2ow3kw3pw0na,b", "slower", 2),
        ("pool --alg=avg_np ic2iw4ow7kw2pw2", "skipped", None),
        ("lrn ic3", "failed", None),
    ]


def test_a_runs_own_three_outputs_agree(file, tmp_path):
    words = ["--mode=F", "--json=a.jsonl", "--csv=a.csv", "--pool", "--dt=f32,s4"]
    run = benchpy([*words, *(f"ic1iw4kw2n{each}" for each in NAMES)], report=False, cwd=tmp_path)
    columns = ["problem", "name", "status", "reason", "time_min_ms"]
    first, *others = (
        stored.read(each)[columns]
        for each in (f"{tmp_path}/a.csv", f"{tmp_path}/a.jsonl", file(run.out))
    )
    for other in others:
        pd.testing.assert_frame_equal(first, other, rtol=1e-5)
    record = json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])
    assert list(record) == [
        *ROWS[0],
        "warning",
        "resolution",
        "libraries",
        "run",
        "shard",
        "shards",
        "cases",
        "case",
        "case_rows",
    ]


def test_names_stay_text_in_every_output_of_a_comparison(tmp_path):
    words = f"compare {STORED}.csv {STORED}.jsonl --markdown=a.md --junit=a.xml"
    run, markdown = benchpy(words, cwd=tmp_path), (tmp_path / "a.md").read_text()
    tests = [each.get("name") for each in ElementTree.parse(tmp_path / "a.xml").iter("testcase")]
    assert (run.status, run.column("name")[:2]) == (0, ["'=1+1", "<script>"])
    for name, test in zip(NAMES, tests, strict=False):
        assert test.endswith(name) and test in run.out and test in Page(markdown).texts
    assert Page(markdown).tags == {"code"}
    assert {line.count("|") for line in markdown.splitlines() if "|" in line} == {8}


def test_a_comparison_overwrites_neither_report(file):
    path = file(saved(ROWS))
    assert benchpy(f"compare {STORED}.csv {path} --markdown={path}").status == 2
    assert len(stored.read(path)) == len(ROWS)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.mark.parametrize("copies", [1, 30])
def test_a_page_merges_shards_and_needs_no_other_file(file, tmp_path, copies):
    rows = [
        r | {"problem": r["problem"] + "x" * i, "cpu": "Z80"} for i in range(copies) for r in TIMED
    ]
    rival = [r | {"backend": "_<b>", "time_min_ms": str(4 * float(r["time_min_ms"]))} for r in rows]
    rival[0] |= {"status": "FAILED", "reason": "<i>wrong</i>", "time_min_ms": ""}
    shards = file(saved(rows[::2] + rival), "a.csv"), file(saved(rows[1::2]), "b.csv")
    assert benchpy(["report", *shards, "--html=a.html"], report=False, cwd=tmp_path).status == 0
    text = (tmp_path / "a.html").read_text()
    page = Page(text)
    assert text.count("<svg") == 3 and text.count("<script") == 1
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert {"0.25x", "_<b>", "<i>wrong</i>", rival[0]["repro"]} <= set(page.texts)
    assert all(row["problem"] in page.texts for row in rows)
    assert not page.tags & {"b", "i"}
