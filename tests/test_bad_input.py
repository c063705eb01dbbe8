"""Every mistake exits with 2 and one message that gives its place and cause. Nothing runs."""

import pytest
from support import benchpy

GOOD = "ic1iw4kw2"


def assert_refused(run, *parts):
    assert run.status == 2
    assert not run.out
    assert len(run.err.splitlines()) == 1
    for part in parts:
        assert part in run.err


@pytest.mark.parametrize(
    ("words", "place", "cause"),
    [
        ("--conv ic3ih8oc4kh3sh0", "argument 2", "the stride must be at least 1"),
        ("--conv g2ic3ih8oc4kh3", "g2ic3", "not divisible by g2"),
        ("--conv ic3ih2oc4kh5", "argument 2", "the kernel is larger than the input"),
        ("--conv ic3ih8oc4kh3ic4", "argument 2", "key ic is given twice"),
        ("--conv ic3ih8kh3", "argument 2", "oc (the number of output channels) is missing"),
        ("--pool ic3ih8iw8kh3", "argument 2", "kw (the kernel size) is missing"),
        ("--pool ic3ih99999999999999999999kh3", "argument 2", "not a whole number from 0 to"),
        (f"--pool {GOOD} --dri=FWD_D {GOOD}", "argument 3", "did you mean --dir?"),
        (f"--pool --alg=avg_pp {GOOD}", "--alg=avg_pp", "did you mean avg_p?"),
        (f"--pool --tag=nchw {GOOD}", "--tag=nchw", "has 4 dimensions, but the tensor has 3"),
        (f"--pool --dt=f32:f32:f32 {GOOD}", "argument 2", "expected one value or 2"),
        (f"--pool {GOOD} --alg=max", "--alg=max", "no problem follows"),
        ("--lrn ic3ih5ls0", "argument 2", "the window size must be at least 1"),
        ("--lrn ic3ih5alpha-1", "argument 2", "a number from 0 up"),
        ("--bnorm --flags=CX ic3", "--flags=CX", "'X' is not one of G, C, H, R, A"),
        ("--eltwise --alpha=abc 3", "--alpha=abc", "not a finite number"),
        ("--eltwise 2xx3", "argument 2", "sizes joined by x"),
        ("--rnn l2t2", "argument 2", "sic (the number of state channels) is missing"),
        ("--rnn --tag=ab sic4", "--tag=ab", "has 2 dimensions"),
        ("--reorder --strides=1x1: 2x3", "argument 3", "make elements overlap"),
        ("--reorder --stag=any 2x3", "--stag=any", "needs a layout"),
        ("--softmax --axis=2 3x4", "argument 3", "--axis=2 needs 3 dimensions"),
        ("--shuffle --group=3 2x4", "argument 3", "--group=3 does not divide 4"),
        ("--concat 2x3:3x4", "argument 2", "may differ only along --axis=1"),
        ("--sum --sdt=f32:f32 --scales=1:2:3 2x3", "argument 4", "3 values for 2 sources"),
        ("--ip ic3", "argument 2", "oc (the number of outputs) is missing"),
        ("--conv --attr-post-ops=rleu ic1iw4oc1kw2", "argument 2", "did you mean relu?"),
        pytest.param("--conv " + "é" * 200, "argument 2", "neither a descriptor", id="long name"),
        pytest.param(
            f"--eltwise --alpha={'9' * 60000}x 3", "argument 2", "number", id="long number"
        ),
        (f"--pol {GOOD}", "argument 1", "did you mean --pool?"),
        (GOOD, "argument 1", "no driver is chosen"),
        ("--conv resnet5", "argument 2", "did you mean resnet50?"),
        ("--conv --batch=nowhere/file", "argument 2", "no such batch file"),
        (f"--pool --match=( {GOOD}", "--match=(", "not a Python regular expression"),
        (f"--perf-template=%tiem% --pool {GOOD}", "%tiem%", "did you mean time?"),
        (f"--pool --attr-oscale=common:2 {GOOD}", "argument 2", "replaced by --attr-scales"),
        (f"--backend=nativ --pool {GOOD}", "--backend=nativ", "did you mean native?"),
        (f"--backend=gone.py --pool {GOOD}", "--backend=gone.py", "no such file"),
        (f"--engine=gpu --pool {GOOD}", "--backend=native", "runs on the CPU only"),
        (f"--fill=nan --pool {GOOD}", "--fill=nan", "is not one of default, special"),
        (f"--dump=/dev/null/a --pool {GOOD}", "--dump='/dev/null/a'", "cannot write there"),
        (f"--shard=3/2 --pool {GOOD}", "--shard=3/2", "from 1 to 2"),
        (f"--csv=/nowhere/a.csv --pool {GOOD}", "/nowhere/a.csv", "cannot write the report"),
        (f"--csv=/dev/full --pool {GOOD}", "/dev/full", "No space left"),
    ],
)
def test_mistakes_on_the_command_line(words, place, cause):
    assert_refused(benchpy(words, report=False), place, cause)


@pytest.mark.parametrize(
    ("content", "place", "cause"),
    [
        (f"{GOOD}\n\n# note\nic1iw4kw2sw0".encode(), "file:4", "the stride"),
        (b"--batch=file", "file:1", "includes itself"),
        (b"\x7fELF\0\0", "argument 2", "binary"),
        (GOOD.encode("utf-16"), "argument 2", "UTF-16"),
        (b"\n# caf\xe9", "line 2", "not UTF-8"),
        (b"# only a comment", "argument 2", "names no problem"),
        (f"{GOOD}n\x1b[2J".encode(), "file:1", "unprintable"),
        (f"--repeats-per-prb=99999999 {GOOD}".encode(), "file:1", "limit of 20,000,000 cases"),
    ],
)
def test_mistakes_in_a_file(tmp_path, content, place, cause):
    (tmp_path / "file").write_bytes(content)
    assert_refused(benchpy("--pool file", report=False, cwd=tmp_path), place, cause)


def test_an_endless_file_is_refused():
    assert_refused(benchpy("--pool /dev/zero"), "larger than the limit")


@pytest.mark.parametrize(
    ("files", "copies", "cause"), [(70, 1, "nest deeper"), (40, 2, "included")]
)
def test_runaway_inclusion_is_refused(tmp_path, files, copies, cause):
    for number in range(files):
        (tmp_path / f"level{number}").write_text(f"--batch=level{number + 1} " * copies)
    (tmp_path / f"level{files}").write_text(GOOD)
    assert_refused(benchpy("--pool --batch=level0", cwd=tmp_path), cause)


@pytest.mark.parametrize("words", ["--csv=kept --pool ic1", "--csv=kept --pool kept"])
def test_a_refused_run_overwrites_nothing(tmp_path, words):
    (tmp_path / "kept").write_text(GOOD)
    assert_refused(benchpy(words, report=False, cwd=tmp_path))
    assert (tmp_path / "kept").read_text() == GOOD


def test_a_case_too_large_for_memory_is_skipped():
    run = benchpy(f"--pool mb100000ic100000ih1000kh2 {GOOD}")
    assert run.column("reason") == ["Not enough RAM", ""]
    assert run.status == 0
