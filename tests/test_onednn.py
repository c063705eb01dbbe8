"""oneDNN as an independent witness: if it passes, it agrees with the references."""

import os
import re

import pytest
from support import (
    EDGE_OPTIONS,
    ISAS,
    assert_all_pass,
    benchpy,
    needs_onednn,
    needs_suites,
    smoke_files,
)

from benchpy.drivers import DRIVERS
from benchpy.grammar.attributes import BINARY_ALGORITHMS

OPTIONS = {
    "conv": "--dir=FWD_B,BWD_D,BWD_WB",
    "pool": "--dir=FWD_D,BWD_D --alg=max,avg_p,avg_np",
    "lrn": "--dir=FWD_D,BWD_D --alg=ACROSS,WITHIN",
    "bnorm": "--dir=FWD_D,BWD_DW --flags=,CHR",
    "eltwise": "--dir=FWD_D,BWD_D algorithms --alg=tanh",
    "rnn": "--prop=FWD_I,BWD_DW --alg=VANILLA_RNN,VANILLA_LSTM,VANILLA_GRU,LBR_GRU",
    "reorder": "--sdt=f32,f16,s32,s8,u8 --ddt=f32,s32,s8,u8 --dtag=abx,axb",
    "deconv": "--dir=FWD_B,BWD_D,BWD_WB",
    "ip": "--dir=FWD_B,BWD_D,BWD_WB",
    "softmax": "--dir=FWD_D,BWD_D --stag=abx,axb",
    "shuffle": "--dir=FWD_D,BWD_D --tag=abx,axb",
    "concat": "--stag=abx,axb --dtag=undef,abx",
    "sum": EDGE_OPTIONS["sum"].replace("f16", "f32"),
}
# The library's own faults; docs/findings.md describes each.
FAULTS = (
    r"lrn --dir=BWD_D .*ih1ls1",
    r"(pool|lrn) --dir=BWD_D --dt=b?f16",
    r"softmax .*--alg=LOGSOFTMAX",
    r"reorder --sdt=s32 --ddt=s32 .*--attr-zero-points",
    r"eltwise (--(dt|tag)=\S+ )*--alg=(log|soft_relu) ",
    r"eltwise --dir=BWD_D --alg=swish --alpha=-1.7",
    r"rnn --prop=BWD_DW .*AUGRU",
    r"reorder --sdt=bf16 --ddt=[su]8",
    r"reorder .*--attr-zero-points=src:per_dim",
    r"reorder .*--attr-scales=\S*dst.*sum",
)


@needs_onednn
@pytest.mark.parametrize("driver", DRIVERS)
def test_onednn_agrees_with_the_references(driver):
    run = benchpy(f"--backend=onednn --mode=C --timeout=20 --{driver} {OPTIONS[driver]} edge smoke")
    rows = [row for row in run.rows if row["status"] != "SKIPPED"]
    failed = [row["problem"] for row in rows if row["status"] == "FAILED"]
    assert [each for each in failed if not re.match("|".join(FAULTS), each)] == []
    assert run.column("status").count("PASSED") > 0.65 * len(run.rows)


@needs_onednn
@needs_suites
def test_its_smoke_files_pass_but_for_its_tuned_kernels_own_faults():
    run = benchpy(f"--backend=onednn --mode=C --timeout=20 {smoke_files()}")
    failed = [row["problem"] for row in run.rows if row["status"] == "FAILED"]
    assert [each for each in failed if not re.match("|".join(FAULTS), each)] == []
    assert run.column("status").count("PASSED") > 10 * len(failed)
    plain = [
        f"--{each}".replace(" ", " --impl=ref ", 1) for each in failed if "reorder" not in each
    ]
    again = benchpy("--backend=onednn --mode=C --pool ic1iw4kw2 -", input="\n".join(plain))
    assert set(again.column("status")) == {"PASSED"}


@needs_onednn
def test_it_reads_int8_networks_and_each_post_op_as_the_references_do():
    chains = ",".join(f"{name}:s8:per_oc+sum:0.5+prelu:per_oc" for name in BINARY_ALGORITHMS)
    conv = f"--conv --dt=f32,u8:s8:s8 --attr-post-ops={chains} g2ic8ih5oc10kh3ph1"
    rnn = "--rnn --cfg=u8u8u8u8,f32u8f32f32 --alg=VANILLA_LSTM,VANILLA_GRU --scaling=per_oc"
    run = benchpy(f"--backend=onednn --mode=C {conv} {rnn} --direction=concat,sum l2t3mb4sic16")
    assert_all_pass(run, may_skip=["Case not supported"])


@needs_onednn
@pytest.mark.skipif("avx2" not in ISAS, reason="the defects are those of its x86 kernels")
def test_onednns_defects_are_reported_and_the_run_goes_on():
    defects = (
        "--conv --dir=BWD_W --stag=axb --dtag=axb mb32ic4oc8_ih32oh16kh1sh2ph0",
        "--lrn --alg=WITHIN --tag=axb ic16ih6ls4",
        "--reorder --attr-scales=src:common:2+dst:common:4 --attr-post-ops=sum:0.5 2x16x3x3",
        "--rnn --prop=BWD_DW --alg=LBR_AUGRU t3sic8",
    )
    words = f"--backend=native,onednn --isa=avx2 --mode=C --timeout=10 {' '.join(defects)}"
    run = benchpy(f"{words} --rnn --alg=LBR_AUGRU t3sic8")
    assert run.column("status") == ["PASSED", "FAILED"] * len(defects) + ["PASSED"] * 2


@needs_onednn
@pytest.mark.parametrize("algorithm", ["log", "soft_relu --alpha=1"])
def test_onednns_coarse_functions_still_confirm_the_reference(algorithm):
    """They miss benchpy's bounds, but by no more than their own precision."""
    run = benchpy(f"--backend=onednn --mode=C --eltwise --alg={algorithm} 1x3x131x127")
    differences = [float(each) for each in re.findall(r" diff: *(\S+)", run.out)]
    assert run.column("status") == ["PASSED"] or 0 < max(differences) < 5e-6


@needs_onednn
def test_two_back_ends_end_with_their_ratios():
    run = benchpy("--backend=native,onednn --conv ic16ih14oc16kh3 ic8ih9oc8kh1")
    assert run.column("backend") == ["native", "onednn"] * 2
    ours, theirs = map(float, run.column("time_min_ms")[:2])
    ratios = [float(line[6:].split()[0]) for line in run.out.splitlines() if line[:6] == "ratio:"]
    assert ratios[0] == pytest.approx(theirs / ours, abs=2e-3)
    geomean = float(run.out.split("geomean:")[1].split()[0])
    assert geomean == pytest.approx((ratios[0] * ratios[1]) ** 0.5, rel=5e-3)


@needs_onednn
def test_impl_filters_choose_among_the_implementations():
    run = benchpy(
        "--backend=onednn --mode=C --conv --impl=ref ic16ih6oc16kh3 --impl=none ic1iw1oc1kw1"
    )
    assert "ref" in run.rows[0]["impl"]
    assert run.column("reason") == ["", "Skip-impl option hit"]


@needs_onednn
def test_a_path_after_the_name_beats_the_environment():
    path, env = os.environ["BENCHPY_LIBDNNL"], os.environ | {"BENCHPY_LIBDNNL": "/nowhere"}
    assert_all_pass(benchpy([f"--backend=onednn@{path}", "--pool", "ic1iw4kw2"], env=env))


def test_a_missing_library_says_how_to_get_it():
    run = benchpy("--backend=onednn@/nowhere/libdnnl.so --pool ic1iw4kw2")
    assert run.status == 2
    assert "micromamba create" in run.err
