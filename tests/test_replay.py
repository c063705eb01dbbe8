"""`benchpy replay`. data/older_logs holds lines that those versions printed under MXNet."""

import os
import re
import subprocess
import sys
import tracemalloc

import pytest
from outcomes import assert_recorded
from support import CAPS, ROOT, assert_all_pass, batch_text, benchpy, listed, needs_onednn

from benchpy.drivers import DRIVERS
from benchpy.replay.log import Log
from benchpy.replay.sources import read_workload

DATA = ROOT / "tests" / "data"
TORCH_LOG = DATA / "torch-cnn.log"
SIZES = "ic3oc4_ih8oh6kh3sh1dh0ph0_iw8ow6kw3sw1dw0pw0"
CONV = "conv ic3ih8oc4oh6kh3ph0"


def conv_line(start, memory, attributes="", time=1.5):
    tags = {"src": "aBcd8b", "wei": "ABcd8b8a", "bia": "a", "dst": "aBcd8b"}
    memories = " ".join(memory.format(*each) for each in tags.items())
    fields = [start, "convolution,jit:avx2,forward_training", memories, attributes]
    return ",".join(
        [
            *(each for each in fields if each is not None),
            f"alg:convolution_direct,mb2_{SIZES},{time}",
        ]
    )


def newest(attributes="", time=1.5):
    return conv_line(
        "onednn_verbose,v1,primitive,exec,cpu", "{}:f32:a:blocked:{}::f0", attributes, time
    )


def log_of(*lines):
    log = Log()
    log.add_lines(lines)
    return log


def figures(log):
    return {text[2:]: (each.calls, each.logged_ms) for text, each in log.entries.items()}


def test_every_versions_line_is_the_same_problem():
    old, middle = "{}_f32::blocked:{}:f0", "{}_f32:a:blocked:{}::f0"
    log = log_of(
        "mkldnn_verbose,exec,convolution,jit:avx2,forward_training,fsrc:nChw8c fwei:OIhw8i8o "
        f"fbia:x fdst:nChw8c,alg:convolution_direct,mb2_g1{SIZES},1.5",
        conv_line("mkldnn_verbose,exec,cpu", old, None),
        conv_line("dnnl_verbose,exec,cpu", old, "scratchpad_mode:user;"),
        conv_line("dnnl_verbose,1607393146348.667969,exec,cpu", old),
        conv_line("onednn_verbose,exec,gpu:0", old, "attr-scratchpad:user "),
        conv_line("onednn_verbose,exec,cpu", middle),
        conv_line("onednn_verbose,1693533460193.346924,primitive,exec,cpu", middle),
        conv_line("onednn_verbose,v0,primitive,exec,cpu", middle),
        newest().replace("v1,", "v1,1693533460193.346924,"),
        newest(),
    )
    assert figures(log) == {CONV: (10, 15)}


@pytest.mark.parametrize(
    "form",
    [
        "2026-01-05 10:00:01,123 INFO [worker-1] {}\r\n",
        '{{"log":"{}\\n","stream":"stdout","time":"10:00"}}',
        "\x1b[32m{}\x1b[0m",
        "loss 0.3 \ufffd{}  ",
    ],
)
def test_a_line_is_found_behind_a_prefix(form):
    assert figures(log_of("step 0", form.format(newest()))) == {CONV: (1, 1.5)}


@pytest.mark.parametrize(
    ("logged", "options"),
    [
        ("post_ops:'sum:0.5;eltwise_relu:0:1;';", "--attr-post-ops=sum:0.5+relu:0:1"),
        ("attr-post-ops:eltwise_relu:0.1:0:2", "--attr-post-ops=relu:0.1+linear:2"),
        ("attr-post-ops:eltwise_hardswish", "--attr-post-ops=hardswish:0.16666667:0.5"),
        ("attr-post-ops:binary_add:f32:2+prelu:2", "--attr-post-ops=add:f32:2+prelu:2"),
        ("oscale:2;", "--attr-scales=wei:per_oc"),
        ("attr-oscale:0:3.5", "--attr-scales=src:common:0.5"),
        ("attr-scales:src0:0:f32+wei:1:f32", "--attr-scales=src:common:0.5+wei:1"),
        ("zero_points:'src:0:*_dst:2';", "--attr-zero-points=src:common:1+dst:2"),
        (
            "attr-fpmath_mode:bf16 attr-deterministic:1",
            "--attr-fpmath=bf16 --attr-deterministic=true",
        ),
    ],
)
def test_attributes_of_every_version(logged, options):
    assert list(figures(log_of(newest(logged)))) == listed(f"--conv {options} mb2_{SIZES}")


def test_lines_that_cannot_be_used_are_counted_by_reason(tmp_path):
    lines = [
        newest()[:150] + newest(),
        newest()[:-6],
        newest("attr-telepathy:1"),
        *[newest().replace("convolution,", "zero_pad,")] * 2,
        newest().replace("primitive", "graph"),
        newest().replace("exec", "create:cache_miss"),
        newest().replace("sh1", "sh0"),
    ]
    (tmp_path / "log").write_text("\n".join(lines))
    run = benchpy("replay log", cwd=tmp_path)
    assert (run.status, run.column("problem")) == (0, [CONV])
    for part in (
        "exec lines:8 used:1 unused:7 problems:1",
        "unused:2 (first on line 1): the line is cut short",
        "unused:1 (1.5 ms, first on line 3): benchpy has no attribute 'telepathy'",
        "unused:2 (3 ms, first on line 4): benchpy has no driver for 'zero_pad'",
        "unused:1 (first on line 6): a call of the component 'graph'",
        "the stride must be at least 1",
    ):
        assert part in run.out
    total, unused = (line.split() for line in run.out.splitlines()[-2:])
    assert (total[:3], unused[:3]) == (["1", "1.5000", "20.0%"], ["7", "6.0000", "80.0%"])
    assert benchpy("replay log --strict", cwd=tmp_path).status == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no exec line"),
        (b"onednn_verbose,v1,info,cpu,isa:Intel AVX2\n", "no exec line"),
        (newest().encode("utf-16"), "UTF-16"),
        (newest(time="100%|###|").encode(), "cut short"),
        (newest().replace("convolution,", "zero_pad,").encode(), "no driver for 'zero_pad'"),
    ],
)
def test_a_log_without_a_usable_line_says_how_to_record_one(tmp_path, content, cause):
    (tmp_path / "log").write_bytes(content)
    (tmp_path / "kept").write_text("kept")
    run = benchpy("replay log --emit=kept", cwd=tmp_path)
    assert (run.status, run.out, (tmp_path / "kept").read_text()) == (2, "", "kept")
    assert cause in run.err
    assert "ONEDNN_VERBOSE=1" in run.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "needs one LOG"),
        ("gone", "cannot read the log"),
        ("/dev/zero", "longer than the limit"),
        ("log --emit=log", "this file is an input"),
        ("log --csv=log", "this file is an input"),
        ("log --alg=fast", "'fast' is not one of"),
        ("log --axis=1", "no problem has that option"),
        ("log --dir=FWD_I", "other work"),
        ("log --pool", "come from 'log' alone"),
        ("log --bakend=native", "did you mean --backend?"),
    ],
)
def test_mistakes(tmp_path, words, cause):
    (tmp_path / "log").write_text(newest())
    run = benchpy(f"replay {words}", report=False, cwd=tmp_path)
    assert (run.status, (tmp_path / "log").read_text()) == (2, newest())
    assert cause in run.err


def test_a_real_log_is_accounted_for_ranked_and_weighted():
    lines = [each for each in TORCH_LOG.read_text().splitlines() if ",exec," in each]
    run = benchpy(["replay", TORCH_LOG])
    logged = list(map(float, run.column("logged_ms")))
    assert (run.status, set(run.column("status"))) == (0, {"PASSED"})
    assert sum(map(int, run.column("calls"))) == len(lines) == 189
    assert logged == sorted(logged, reverse=True)
    assert sum(logged) == pytest.approx(sum(float(x.split(",")[-1]) for x in lines), rel=1e-5)
    weighted = sum(int(row["calls"]) * float(row["time_min_ms"]) for row in run.rows)
    calls, _, share, replayed, title = run.out.splitlines()[-1].split()
    assert (calls, share, title) == ("189", "100.0%", "total")
    assert float(replayed) == pytest.approx(weighted, abs=0.002)


def test_emit_only_writes_a_batch_file_of_the_same_problems(tmp_path):
    run = benchpy(["replay", "-", "--emit=batch"], cwd=tmp_path, input=TORCH_LOG.read_text())
    assert (run.status, run.rows) == (0, [])
    assert listed([tmp_path / "batch"]) == benchpy(["replay", TORCH_LOG, "--mode=L"]).column(
        "problem"
    )


def test_emit_takes_filters_and_standard_output():
    run = benchpy(["replay", TORCH_LOG, "--emit=-", "--match=deconv", "--repeats-per-prb=2"])
    assert [line.split()[0] for line in run.out.splitlines() if line[0] != "#"] == ["--deconv"] * 3


def test_options_choose_and_change_problems():
    run = benchpy(["replay", TORCH_LOG, "--mode=L", "--top=5", "--match=conv", "--alg=auto"])
    assert run.column("problem") == ["conv --alg=auto mb4ic64ih32oc64oh32kh3ph1"]


def test_older_versions_real_lines_all_pass():
    text = "".join(path.read_text() for path in sorted((DATA / "older_logs").iterdir()))
    run = benchpy("replay - --mode=C --strict", input=text)
    assert (run.status, sum(map(int, run.column("calls")))) == (0, text.count("\n"))
    for problem in (
        "rnn --tag=abx:any:abx --alg=VANILLA_LSTM --direction=concat l1t5mb2sic8slc6dhc8dic8",
        "bnorm --tag=aBcd16b --flags=CH ic16ih20",
        "conv --dir=FWD_I --bia-dt=f32 ic8iw20oc8ow18kw3pw0",
    ):
        assert problem in run.column("problem")


def test_a_log_recorded_from_a_resnet_in_pytorch_passes():
    command, environment = (
        [sys.executable, ROOT / "examples" / "resnet.py"],
        {"ONEDNN_VERBOSE": "1"},
    )
    log = subprocess.check_output(command, env=os.environ | environment, text=True, timeout=200)
    run = benchpy("replay - --mode=C --strict", input=log)
    assert_all_pass(run)
    assert (run.status, sum(map(int, run.column("calls")))) == (0, log.count(",exec,"))
    assert {"FWD_D", "BWD_D", "BWD_W"} <= set(run.column("dir"))


@needs_onednn
@pytest.mark.parametrize("cap", CAPS)
def test_what_onednn_logs_of_a_problem_replays_as_the_same_work(cap):
    """Names, values and in-place calls are not logged, so the text may differ; the tensors not."""
    batch = "\n".join(batch_text(f"--{driver}", 25, 3) for driver in DRIVERS)
    batch = re.sub("--gnorm (?!.*i[dhw][0-9]).*", "", batch)  # Without a spatial axis it crashes.
    batch = re.sub(".* --grouped=.*", "", batch)  # The log has a product for each group.
    environment = os.environ | {"ONEDNN_VERBOSE": "1", "ONEDNN_MAX_CPU_ISA": cap}
    words = "--backend=onednn --mode=R --threads=2 --timeout=20 -"
    ran = benchpy(words, input=batch, env=environment)
    # Without a cap, what runs depends on the CPU, and only its log is of interest here.
    if cap == "AVX2":
        assert_recorded(ran, "onednn/generated", by_number=True, may_fail=True)
    replayed = benchpy("replay - --mode=L", input=ran.err)

    def work(rows):
        """The descriptors of lrn and bnorm have parameters that are not logged."""
        sizes = (re.split("alpha|beta|eps|k[0-9]", row["descriptor"])[0] for row in rows)
        return {(r["driver"], r["dir"][:3], r["ops"], s) for r, s in zip(rows, sizes, strict=True)}

    # On a CPU, attention is a graph, which is logged as its parts.
    executed = [row for row in ran.rows if row["status"] == "EXECUTED" and row["driver"] != "sdpa"]
    assert {row["driver"] for row in executed} == set(DRIVERS) - {"sdpa"}
    assert work(executed) - work(replayed.rows) == set()


def test_a_long_log_takes_no_memory_for_its_lines(tmp_path):
    (tmp_path / "log").write_text("".join(f"{n} {newest(time=n)}\n" for n in range(30_000)))
    tracemalloc.start()
    log = read_workload(str(tmp_path / "log"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert figures(log) == {CONV: (30_000, sum(range(30_000)))}
    assert peak < (tmp_path / "log").stat().st_size / 10
