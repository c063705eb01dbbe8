"""The default data finds the bugs that real kernels have had, and fails no right kernel."""

import mutation
import pytest
from support import ROOT, benchpy, some_quick

FILES = f"--ops={ROOT}/tests/ops/field_ops.py --backend={ROOT}/tests/ops/field_bugs.py"


@pytest.mark.parametrize(
    "problem",
    [
        "--layer_norm b16d256",
        "--layer_norm --dt=bf16 b16d1024",
        "--logsumexp b4v1000",
        "--quantize b2d1024",
        "--activation b8d64",
        "--count_maxima b8d64",
        "--decode b4s64d16",
        "--fill=special --decode --mask_by_product=true b4s64d16",
        "--fill=special --lookup b8v64d16",
        "--padded t8d4",
        "--padded t256d256",
        "--fill=special --softmax 4x4096",
    ],
)
def test_a_right_kernel_passes_and_its_wrong_twin_fails(problem):
    words = f"{FILES} --mode=C {problem} {problem.split()[-1]}_nwrong"
    right, wrong = benchpy(words).rows
    assert (right["status"], wrong["status"]) == ("PASSED", "FAILED")
    assert "errors:" in wrong["reason"]


def test_data_on_which_the_reference_is_not_finite_fails_nobody():
    run = benchpy(f"{FILES} --mode=C --unit_rows b16d64")
    assert run.column("status") == ["PASSED"]


@pytest.mark.parametrize(
    "words",
    [
        "--binary --alg=div --attr-scales=src:common:0.5+src1:common:0.3 64x64:64x64",
        "--rnn --cfg=bf16f32 --alg=LBR_GRU l1t1mb6sic12slc1",
        pytest.param("--rnn --prop=BWD_DW l1t1024mb4sic1slc4dhc1", marks=pytest.mark.full),
    ],
)
def test_underflow_and_overflow_in_a_right_kernel_pass(words):
    assert benchpy(f"--mode=C --fill=special {words}").column("status") == ["PASSED"]


@pytest.mark.parametrize("part", some_quick(range(2), 2))
def test_a_sample_of_the_mutants_is_caught(part):
    found = [mutation.judged(str(each), 4) for each in mutation.all_problems()[part::4]]
    survivors = [each for _, some in found for each in some]
    assert sum(count for count, _ in found) > 240 and len(survivors) <= 2, survivors


ROUNDING_GRU = """
import numpy as np
from scipy.special import expit

import benchpy


@benchpy.kernel(cfg="bf16", alg="LBR_GRU")
def rnn(src_layer, src_iter, weights_layer, weights_iter, bias):
    x, h, states = src_layer.astype("f4"), src_iter[0, 0].astype("f4"), []
    w, r, b = (each[0, 0].astype("f4") for each in (weights_layer, weights_iter, bias))
    for step in x:
        zx, zh = np.tensordot(step, w, 1) + b[:3], np.tensordot(h, r, 1)
        update, reset = (expit(zx[:, gate] + zh[:, gate]) for gate in (0, 1))
        new = np.tanh(zx[:, 2] + reset * (zh[:, 2] + b[3]))
        states.append((update * h + (1 - update) * new).astype(src_layer.dtype))
        h = states[-1].astype("f4").clip(-{limit}, {limit})
    return dict(dst_layer=np.stack(states), dst_iter=states[-1][None, None])
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("limit", "steps", "status"), [("np.inf", 50, "PASSED"), (4, 12, "FAILED")]
)
def test_outliers_fail_a_gru_that_clamps_but_not_one_that_diverges(limit, steps, status, tmp_path):
    (kernel := tmp_path / "gru.py").write_text(ROUNDING_GRU.format(limit=limit))
    problem = f"--rnn --cfg=bf16 --alg=LBR_GRU l1t{steps}mb16sic512"
    run = benchpy(f"--mode=C --backend={kernel} {problem}")
    assert run.column("status") == [status]
    assert ("This data has outliers" in run.out) == (status == "FAILED")
