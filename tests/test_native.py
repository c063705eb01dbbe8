"""The C kernels against the references, on every instruction set that this CPU runs."""

import numpy as np
import pytest
from shapes import batch_text
from support import (
    ISAS,
    assert_all_pass,
    benchpy,
    dense_inputs,
    expected_outputs,
    native_outputs,
    problems,
)

from benchpy.drivers import DRIVERS
from benchpy.syntax.batch import bundled_names

EDGE_OPTIONS = {
    "conv": "--dir=FWD_B,BWD_D,BWD_WB",
    "pool": "--dir=FWD_D,FWD_I,BWD_D --alg=max,avg_p,avg_np --tag=abx,axb,aBx8b",
    "lrn": "--dir=FWD_D,BWD_D --alg=ACROSS,WITHIN --tag=abx,axb,aBx8b,aBx16b",
    "bnorm": "--dir=FWD_D,BWD_DW --flags=CH,CHR --tag=abx,axb,aBx8b,aBx16b",
    "eltwise": "--dir=FWD_D,BWD_D algorithms --alg=tanh --tag=aBx16b",
    "rnn": "--prop=FWD_I,BWD_DW --alg=VANILLA_RNN,VANILLA_LSTM,VANILLA_GRU,LBR_GRU",
    "reorder": "--sdt=f32,f16,s8 --ddt=f32,bf16,s32 --stag=abx,aBx8b --dtag=axb,xba,ABx16a16b",
}


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("driver", DRIVERS)
def test_edge_and_smoke_files_pass(driver, isa):
    options = EDGE_OPTIONS[driver]
    assert_all_pass(
        benchpy(f"--mode=C --isa={isa} --threads=3 --{driver} {options} edge smoke"),
        may_be_mistrusted=True,
    )


@pytest.mark.parametrize("driver", DRIVERS)
def test_every_other_bundled_file_passes(driver):
    names = set(bundled_names(driver)) - {"edge", "smoke", "algorithms"}
    assert_all_pass(benchpy(f"--mode=C --{driver} " + " --reset ".join(sorted(names))))


@pytest.mark.parametrize("driver", DRIVERS)
def test_results_repeat_bit_for_bit(driver):
    assert_all_pass(benchpy(f"--mode=B --threads=7 --{driver} smoke"))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("driver", DRIVERS)
def test_generated_problems_pass(driver, isa):
    run = benchpy(f"--mode=C --isa={isa} --threads=1,7 -", input=batch_text(driver, 100, isa))
    assert_all_pass(run, may_be_mistrusted=True)


def test_an_empty_batch_passes():
    conv, pool = "--dir=FWD_B,BWD_D mb0ic3ih5oc4kh3", "--dir=FWD_D,BWD_D mb0ic3ih5kh3"
    assert_all_pass(benchpy(f"--conv {conv} --pool --tag=abx,axb {pool}"))


def test_conv_takes_strided_views():
    assert_all_pass(benchpy("--conv --dir=FWD_B,BWD_D --strides=400x80x2::300x70x1 ic5iw33oc4kw3"))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("special", [np.nan, -np.inf, np.inf])
@pytest.mark.parametrize("share", [0.03, 0.9])
def test_max_pooling_handles_special_values(isa, special, share):
    shapes = "ic19ih37kh3sh2ph1 ic3ih20kh3ph1 ic70ih34kh2sh2 ic5id6kd3sd2pd1"
    for problem in problems(f"--pool --dir=FWD_D,BWD_D --tag=abx,axb,aBx16b {shapes}"):
        inputs = dense_inputs(problem)
        inputs["src"][np.random.default_rng(0).random(inputs["src"].shape) < share] = special
        expected = expected_outputs(problem, inputs)
        for name, got in native_outputs(problem, inputs, isa).items():
            np.testing.assert_allclose(got, expected[name], atol=1e-5, err_msg=str(problem))
