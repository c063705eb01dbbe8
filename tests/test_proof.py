"""A pass says how much it proves, and one that proves nothing is no pass."""

import numpy as np
import pytest
from in_process import verdict_of
from support import benchpy as command
from support import problems

import benchpy

X = np.random.default_rng(0).standard_normal((16, 64), np.float32)
# Its only window lies in the padding.
ALL_ZEROS = "--conv --dir=FWD_D ic1iw1oc1kw1sw3pw2"
OFF_BY = """
import os, numpy as np, benchpy

@benchpy.kernel
def matmul(src, weights):
    right = src @ weights
    return right + np.float32(os.environ["SHARE"]) * np.abs(right).mean()
"""


@pytest.mark.parametrize(
    ("words", "low", "high"),
    [
        ("--pool ic8ih9kh3", 0, 0),
        ("--shuffle --dt=bf16 --group=3 2x12x5", 0, 0),
        ("--matmul --dt=u8:s8:s32 9x64:64x9", 0, 0),
        ("--binary 9x64:9x64", 1e-8, 1e-6),
        ("--matmul 9x4096:4096x9", 1e-5, 1e-3),
        ("--matmul --dt=bf16 9x64:64x9", 1e-3, 1e-2),
        ("--matmul --attr-fpmath=bf16 9x14336:14336x9", 1e-2, 0.1),
    ],
)
def test_the_resolution_follows_the_types_and_the_sums(words, low, high):
    verdict = verdict_of(*problems(words))
    assert verdict.status == "PASSED" and low <= verdict.resolution <= high


def test_an_error_of_the_resolution_fails_and_a_far_smaller_one_passes(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(OFF_BY)

    def row(share):
        monkeypatch.setenv("SHARE", str(share))
        (found,) = benchpy.run(
            f"--backend={tmp_path}/mine.py --mode=C --atol=0.01 --matmul 32x64:64x32"
        )
        return found

    resolution = row(0).resolution
    assert (row(1.1 * resolution).status, row(resolution / 1000).status) == ("FAILED", "PASSED")


def test_reports_have_the_resolution_of_checked_cases_only():
    run = command("--mode=C --pool ic8ih9kh3 --alg=avg_p ic8ih9kh3 --mode=R ic8ih9kh3")
    exact, rounded, unchecked = run.column("resolution")
    assert (exact, unchecked) == ("0", "") and 0 < float(rounded) < 1e-5


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (ALL_ZEROS, "dst would pass as zeros; use "),
        ("--atol=10 --eltwise --alg=tanh 99", "dst could be off by half its size; use "),
        ("--reorder --ddt=s8 --attr-scales=dst:common:1e-9 99", "dst mostly saturates; use "),
        ("--lnorm --dt=f32:s8 --attr-scales=dst:common:1000 9x64", "dst would pass as zeros; use "),
    ],
)
def test_a_mistrusted_case_says_why_and_fails_a_run_by_itself(words, reason):
    run = command(f"--mode=C {words}")
    assert (run.status, run.column("status")) == (1, ["MISTRUSTED"])
    assert run.rows[0]["reason"].startswith(reason) and reason in run.out
    assert "native passed no case" in run.err


def test_python_takes_a_mistrusted_case_for_no_pass():
    assert not benchpy.run(f"--mode=C {ALL_ZEROS}").ok
    with pytest.raises(AssertionError, match=r"MISTRUSTED .*would pass as zeros"):
        benchpy.check(ALL_ZEROS)


def test_one_mistrusted_case_among_passes_does_not_fail_a_run():
    assert command(f"--mode=C {ALL_ZEROS} ic2iw4oc2kw1").status == 0


@pytest.mark.parametrize(
    "words",
    ["--backend=native,typo.py --eltwise 99", "fuzz --cases=3 --backend=native,typo.py --eltwise"],
)
def test_a_back_end_whose_kernel_never_ran_fails_the_run(words, tmp_path):
    (tmp_path / "typo.py").write_text("def softmax(problem, tensors): pass\n")
    run = command(words, cwd=tmp_path)
    assert run.status == 1 and "typo.py passed no case: each was skipped" in run.err


def test_a_net_that_ran_only_in_part_fails(tmp_path):
    (tmp_path / "net").write_text("--eltwise --dir=FWD_I 2x3x4x4 --pool --dir=FWD_I mb2ic3ih4kh2\n")
    source = "def eltwise(problem, tensors): tensors['dst'][...] = tensors['src'].clip(0)\n"
    (tmp_path / "mine.py").write_text(source)
    run = command("net net --backend=mine.py --mode=C", cwd=tmp_path)
    assert run.column("status") == ["PASSED", "SKIPPED", "SKIPPED"]
    assert run.status == 1 and "mine.py did not run the net" in run.err


def test_a_gate_on_mistrusted_cases_fails():
    run = command(f"gate native native -- {ALL_ZEROS}")
    assert run.status == 1 and "native passed no case" in run.out


def cancelled(x, rows=slice(None)):
    large = np.zeros_like(x)
    large[rows] = 1e9
    return (x + large) - large


@pytest.mark.parametrize(
    ("actual", "reference", "message"),
    [
        ((X * 2, X * 0), lambda x: (x * 2, cancelled(x)), "result_1 could be off"),
        ((X * 2, -X), lambda x: (x * 2, cancelled(x)), "result_1 could be off"),
        (X, lambda x: cancelled(x, slice(1, None)), "dst could be off"),
        (X, lambda x: cancelled(x, slice(8)), "dst could be off"),
        ((), lambda x: (), "there is no result"),
        (X * np.nan, lambda x: np.sqrt(-1 - x * x), "dst is not finite in the reference"),
    ],
)
def test_assert_close_refuses_what_it_has_not_checked(actual, reference, message):
    with pytest.raises(AssertionError, match=f"mistrusted: {message}"):
        benchpy.assert_close(actual, reference, X)


def test_an_output_that_is_zero_by_its_formula_is_measured_by_the_others():
    def reference(x):
        centred = x - x.mean(0)
        return centred, centred.sum(0)

    benchpy.assert_close(reference(X), reference, X)
    with pytest.raises(AssertionError, match="errors:"):
        benchpy.assert_close((reference(X)[0], reference(X)[1] + 0.01), reference, X)
