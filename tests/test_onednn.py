"""oneDNN as an independent witness: if it passes, it agrees with the references."""

import os
import re

import pytest
from outcomes import PASSED, WRONG, assert_recorded, outcome_of
from support import (
    CAPS,
    EDGE_OPTIONS,
    ISAS,
    assert_all_pass,
    benchpy,
    needs_avx2,
    needs_onednn,
    needs_suites,
    smoke_files,
    some_quick,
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
    "matmul": "--wtag=any,abx",
    "sdpa": "--mask=none,buffer,causal_bottom_right",
    "lnorm": "--dir=FWD_D,BWD_DW --flags=CH,CM",
    "gnorm": "--dir=FWD_D,BWD_DW --flags=CH --tag=abx,axb",
    "binary": "--alg=sub,max,select --stag=abx:any,axb:any",
    "reduction": "--alg=mean,max,mul,norm_lp_sum --p=2",
    "prelu": "--dir=FWD_D,BWD_DW --stag=abx:any,axb:any",
    "resampling": "--dir=FWD_D,BWD_D --alg=nearest,linear",
}
NOT_SUPPORTED = "SKIPPED (Case not supported)"
RMS_GRADIENT = r"lnorm --dir=BWD.* --flags=[CH]*M "
# The files in data/outcomes/onednn/ hold under the cap AVX2. These are the faults that only its
# kernels for AVX-512 have. docs/findings.md describes both kinds.
AVX512_FAULTS = {
    r"lrn --dir=BWD_D ic9ih1ls1$": "FAILED (crashed: SIGSEGV)",
    r"lrn --dir=BWD_D --dt=b?f16 --tag=axb ": WRONG,
    r"pool --dir=BWD_D --dt=b?f16:b?f16 --tag=axb --alg=avg_n?p ": WRONG,
    r"eltwise --dt=b?f16 --tag=axb --alg=(log|soft_relu) ": WRONG,
    r"reorder --sdt=bf16 --ddt=[su]8 --stag=abx --dtag=axb \S+$": WRONG,
    r"matmul --dt=(s8:s8|u8:s8|bf16).* --attr-post-ops=select": WRONG,
    r"resampling --dir=BWD_D ic1iw22ow29$": WRONG,
    RMS_GRADIENT: WRONG,
}


def onednn(words, cap, **options):
    env = os.environ | {"ONEDNN_MAX_CPU_ISA": cap}
    return benchpy(
        f"--backend=onednn --mode=C --threads=2 --timeout=20 {words}", env=env, **options
    )


def depends_on_the_cpu(row, under_avx2):
    """The only ways in which an outcome without a cap may differ from the recorded one."""
    outcome = outcome_of(row)
    if re.search("f16|f8_|f4_", row["problem"]) and {outcome, under_avx2} == {
        PASSED,
        NOT_SUPPORTED,
    }:
        return True  # Which narrow floats it has kernels for.
    if re.match("lrn.* --tag=axb", row["problem"]) and (outcome, under_avx2) == (PASSED, WRONG):
        return True  # Only some of its kernels keep a running sum, which an outlier spoils.
    if "avx512" in ISAS:
        return any(re.match(p, row["problem"]) and outcome == o for p, o in AVX512_FAULTS.items())
    # Without AVX2 it has other kernels, which need not share the faults.
    return "avx2" not in ISAS and (outcome, under_avx2) == (PASSED, WRONG)


def assert_as_recorded(run, name, cap, by_number=False):
    excuse = depends_on_the_cpu if cap == "ALL" else None
    assert_recorded(run, f"onednn/{name}", by_number=by_number, may_fail=True, excuse=excuse)


@needs_onednn
@pytest.mark.parametrize("cap", CAPS)
@pytest.mark.parametrize("driver", some_quick(DRIVERS, 2))
def test_onednn_agrees_with_the_references(driver, cap):
    assert_as_recorded(onednn(f"--{driver} {OPTIONS[driver]} edge smoke", cap), driver, cap)


@needs_onednn
@needs_suites
@pytest.mark.full
@pytest.mark.parametrize("cap", CAPS)
def test_its_smoke_files_pass_but_for_its_tuned_kernels_own_faults(cap):
    run = onednn(smoke_files(), cap)
    assert_as_recorded(run, "suites", cap, by_number=True)
    failed = [row["problem"] for row in run.rows if row["status"] == "FAILED"]
    # Reorders have no other implementation, and every one has the wrong gradient of RMS norm.
    tuned = (each for each in failed if not re.match(f"reorder|{RMS_GRADIENT}", each))
    plain = [f"--{each}".replace(" ", " --impl=ref ", 1) for each in tuned]
    assert_all_pass(onednn("--pool ic1iw4kw2 -", cap, input="\n".join(plain)))


@needs_onednn
@needs_avx2
@pytest.mark.parametrize("cap", CAPS)
def test_it_reads_int8_networks_and_each_post_op_as_the_references_do(cap):
    chains = ",".join(f"{name}:s8:per_oc+sum:0.5+prelu:per_oc" for name in BINARY_ALGORITHMS)
    conv = f"--conv --dt=f32,u8:s8:s8 --attr-post-ops={chains} g2ic8ih5oc10kh3ph1"
    rnn = "--rnn --cfg=u8u8u8u8,f32u8f32f32 --alg=VANILLA_LSTM,VANILLA_GRU --scaling=per_oc"
    assert_all_pass(onednn(f"{conv} {rnn} --direction=concat,sum l2t3mb4sic16", cap))


@needs_onednn
@needs_avx2
def test_onednns_defects_are_reported_and_the_run_goes_on():
    defects = (
        "--conv --dir=BWD_W --stag=axb --dtag=axb mb32ic4oc8_ih32oh16kh1sh2ph0",
        "--lrn --alg=WITHIN --tag=axb ic16ih6ls4",
        "--reorder --attr-scales=src:common:2+dst:common:4 --attr-post-ops=sum:0.5 2x16x3x3",
        "--rnn --prop=BWD_DW --alg=LBR_AUGRU t3sic8",
    )
    words = f"--backend=native,onednn --isa=avx2 --mode=C --timeout=10 {' '.join(defects)}"
    run = benchpy(f"{words} --rnn --alg=LBR_AUGRU t3sic8")
    padding = "FAILED (the padding of diff_weights is not zero)"
    theirs = [padding, WRONG, WRONG, WRONG, PASSED]
    assert list(map(outcome_of, run.rows)) == [each for one in theirs for each in (PASSED, one)]


@needs_onednn
@needs_avx2
@pytest.mark.parametrize("algorithm", ["log", "soft_relu --alpha=1"])
def test_onednns_coarse_functions_still_confirm_the_reference(algorithm):
    """They miss benchpy's bounds, but by no more than their own precision."""
    run = onednn(f"--eltwise --alg={algorithm} 1x3x131x127", "AVX2")
    assert list(map(outcome_of, run.rows)) == [WRONG]
    assert 0 < max(float(each) for each in re.findall(r" diff: *(\S+)", run.out)) < 5e-6


@needs_onednn
@needs_avx2
def test_that_log_takes_one_log_softmax_just_past_its_bound():
    (row,) = onednn("--softmax --alg=LOGSOFTMAX --axis=2 7x25x2x6", "AVX2").rows
    assert outcome_of(row) == WRONG and float(row["error_ratio"]) < 1.5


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
