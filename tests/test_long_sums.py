"""Every order of a long f32 sum passes, and one missing term or a wrong divisor fails."""

import numpy as np
import pytest
from in_process import verdict_of
from support import ROOT, problems

from benchpy import backends
from benchpy.numerics import drift
from benchpy.numerics.bounds import UNIT_ROUNDOFF
from benchpy.numerics.long_sums import balanced, probes
from benchpy.tensors import fills, named_fills

ORDERS = "sequential backwards pairwise lanes blocks"
MISSING = "no_first no_last no_border no_other"
DIVISORS = "divisor_less divisor_more"
BNORM, AVERAGE = "--bnorm --flags=CH", "--pool --alg=avg_p"

# Each problem, with the ways of kernels/summing.py that must pass on it and those that must fail.
CASES = {
    f"{BNORM} mb1ic1ih1000": ("sequential", f"no_other no_first_square mean_divisor {DIVISORS}"),
    f"{BNORM} mb128ic2ih16": (f"{ORDERS} chan", f"{MISSING} no_last_square no_image one_pass"),
    f"{BNORM} mb4ic8ih24": ("welford", "one_pass"),
    f"{BNORM} ic2100ih2": ("welford chan", "one_pass"),
    f"{BNORM} mb1ic5iw3": ("welford chan", "one_pass"),
    f"{BNORM} --dir=FWD_I --dt=bf16 mb2ic8ih20": (f"{ORDERS} chan", f"{MISSING} one_pass"),
    f"{BNORM} --dir=FWD_I mb2ic1ih400": ("sequential", f"{DIVISORS} one_pass"),
    f"{BNORM} --dir=BWD_D mb1ic2ih250": ("sequential lanes", f"{MISSING} {DIVISORS}"),
    f"{BNORM} --dir=BWD_DW --dt=bf16 mb2ic4ih100": ("sequential", MISSING),
    "--softmax 1x32000_": (ORDERS, MISSING),
    "--softmax 2x262144_": ("sequential", "no_last no_other"),
    "--softmax --alg=LOGSOFTMAX 1x100000_": ("sequential lanes", MISSING),
    "--softmax --sdt=bf16 --ddt=bf16 1x32000_": ("sequential", MISSING),
    "--softmax --dir=BWD_D 1x100000_": ("sequential lanes", MISSING),
    "--softmax --dir=BWD_D --alg=LOGSOFTMAX --sdt=f16 --ddt=f16 4x4000_": ("sequential", MISSING),
    f"{AVERAGE} mb1ic1ih1000kh1000ph0": (ORDERS, f"{MISSING} {DIVISORS}"),
    f"{AVERAGE} --dt=bf16 mb1ic2ih100kh100ph0": (ORDERS, f"{MISSING} {DIVISORS}"),
    f"{AVERAGE} --dt=u8 mb1ic2ih224kh224ph0": ("sequential", f"{MISSING} {DIVISORS}"),
    f"{AVERAGE} --dir=BWD_D mb1ic1iw999kw500pw0": (ORDERS, f"{MISSING} {DIVISORS}"),
    "--lrn mb1ic5000ls9999": (ORDERS, f"{MISSING} {DIVISORS}"),
    "--conv --dir=BWD_W --dt=bf16 mb15ic1oc2ih256kh1": ("sequential", MISSING),
    "--deconv --dir=BWD_WB mb1ic1oc1iw1000kw1sw1000": ("sequential", MISSING),
    "--ip --dir=FWD_I --dt=f16 mb1ic1000000oc1": ("sequential", MISSING),
    "--ip --dir=FWD_I --dt=u8:s8:s8 mb1ic100000oc1": ("sequential", MISSING),
}


@pytest.fixture(scope="module")
def summing():
    with np.errstate():
        return backends.load(str(ROOT / "tests" / "kernels" / "summing.py"), "")


def verdict(backend, words, way, fill="default"):
    with np.errstate(all="ignore"):
        return verdict_of(problems(f"{words}n{way}")[0], backend, fill=fill)


@pytest.mark.parametrize("words", CASES)
def test_every_order_passes_and_every_fault_fails(summing, words):
    right, wrong = (each.split() for each in CASES[words])
    verdicts = {way: verdict(summing, words, way) for way in right + wrong}
    assert {way: (each.status, each.errors > 0) for way, each in verdicts.items()} == {
        **dict.fromkeys(right, ("PASSED", False)),
        **dict.fromkeys(wrong, ("FAILED", True)),
    }


@pytest.mark.parametrize(
    "words",
    [
        f"{BNORM} mb8ic2ih56",
        f"{BNORM} --dir=BWD_DW mb8ic2ih56",
        "--softmax 4x50257_",
        "--softmax --dir=BWD_D 1x50257_",
        f"{AVERAGE} mb1ic2ih300kh300ph0",
        "--lrn --dt=bf16 mb1ic3000ls5999",
        "--deconv --dir=BWD_WB mb1ic1oc2iw100kw1sw1000",
    ],
)
def test_a_sequential_sum_passes_every_fill(summing, words):
    for fill in named_fills.NAMES[1:]:
        assert verdict(summing, words, "sequential", fill).status != "FAILED", fill


def test_a_failure_says_that_a_one_pass_variance_cancels(summing):
    assert "E[x^2] - E[x]^2" in verdict(summing, f"{BNORM} mb8ic4ih56", "one_pass").details


@pytest.mark.parametrize("length", [100, 3000, 10**5, 10**6])
def test_the_drift_covers_a_sequential_sum(length):
    dense = fills.dense(np.random.default_rng(0), (max(2, 10**5 // length), length))
    coarse = fills.as_type(dense, "f16").astype(np.float32)
    for terms in (dense**2, np.exp(2 * dense), np.exp(coarse), dense + 256, 0 * dense + 0.7):
        total = terms.sum(1, np.float64)
        errors = np.abs(np.cumsum(terms, 1)[:, -1] - total)
        assert (errors <= 0.6 * UNIT_ROUNDOFF * drift.roundings(terms) * total).all()


def test_probes_start_at_the_ends_and_reach_every_position():
    sets = probes(3, 1000, 16)
    assert sets[0].positions()[0, :2].tolist() == [999, 0]
    assert set(np.concatenate([each.positions().ravel() for each in sets])) == set(range(1000))


def test_balanced_signs_have_small_sums():
    signs = balanced((0, 2))(np.random.default_rng(0), (255, 3, 64))
    assert set(signs.flat) == {-1, 1} and signs.sum((0, 2)).tolist() == [2, 2, 2]
