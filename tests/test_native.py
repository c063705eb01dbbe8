"""The C kernels against the references, on every instruction set that this CPU runs."""

import numpy as np
import pytest
from in_process import dense_inputs, native_outputs
from support import EDGE_OPTIONS, ISAS, assert_all_pass, batch_text, benchpy, problems, share_of

from benchpy.drivers import DRIVERS
from benchpy.syntax.batch import bundled_names
from benchpy.tensors.dtypes import numpy_type


@pytest.mark.parametrize("isa", ISAS)
def test_edge_and_smoke_files_pass(isa):
    files = "edge --reset smoke" if isa == ISAS[0] else "edge"
    words = " ".join(f"--{driver} {EDGE_OPTIONS[driver]} {files}" for driver in DRIVERS)
    run = benchpy(f"--mode=C --isa={isa} {share_of(isa)} --threads=3 {words}")
    assert_all_pass(run, may_be_mistrusted=True)


@pytest.mark.parametrize("driver", DRIVERS)
def test_every_other_bundled_file_parses_and_a_fifth_passes(driver):
    names = set(bundled_names(driver)) - {"edge", "smoke", "algorithms", "field_faults"}
    assert_all_pass(benchpy(f"--mode=C --shard=1/5 --{driver} " + " --reset ".join(sorted(names))))


def test_results_repeat_bit_for_bit():
    assert_all_pass(benchpy("--mode=B --threads=7" + "".join(f" --{d} smoke" for d in DRIVERS)))


@pytest.mark.parametrize("isa", ISAS)
def test_generated_problems_pass_every_fill(isa):
    number = ISAS.index(isa)
    words = f"--mode=C --fill=all --isa={isa} --threads={(7, 1, 2)[number]} -"
    batch = "\n".join(batch_text(f"--{d}", 8 if d == "rnn" else 20, number) for d in DRIVERS)
    assert_all_pass(benchpy(words, input=batch), may_be_mistrusted=True)


def test_faults_seen_in_other_libraries_are_not_ours():
    drivers = [driver for driver in DRIVERS if "field_faults" in bundled_names(driver)]
    words = " ".join(f"--{driver} field_faults" for driver in drivers)
    assert_all_pass(benchpy(f"--mode=C --fill=all {words}"), may_skip=())


@pytest.mark.parametrize("isa", ISAS)
def test_lrn_edges_pass_every_fill(isa):
    options = "--dir=FWD_D,BWD_D --alg=ACROSS,WITHIN"
    assert_all_pass(benchpy(f"--mode=C --fill=all --isa={isa} --lrn {options} edge"))


def test_an_empty_batch_passes():
    conv = "--alg=direct,auto --dir=FWD_B,BWD_D,BWD_WB mb0ic3ih5oc4kh3"
    conv += " mb0ic3iw5oc4kw1 g2mb0ic2iw5oc2kw3"
    pool = "--dir=FWD_D,BWD_D mb0ic3ih5kh3"
    others = "--lrn mb0ic3ih4 --bnorm --dir=FWD_I mb0ic3 --eltwise 0x3 3x0 --reorder --dtag=ba 0x3"
    others += " --ip --dir=FWD_B,BWD_D,BWD_WB --dt=f32,u8:s8:u8 mb0ic3oc5 --softmax 0x3 3x0"
    others += " --deconv --dir=FWD_B,BWD_D,BWD_WB mb0ic3ih5oc4kh3 --shuffle 0x3 3x0 --sum 0x3"
    others += " --concat 0x3:0x2 2x0:2x0 --conv --attr-post-ops=sum+tanh mb0ic3ih5oc4kh3"
    assert_all_pass(
        benchpy(f"--conv {conv} --pool --tag=abx,axb {pool} {others} --rnn mb0sic4"),
        may_be_mistrusted=True,
    )


@pytest.mark.parametrize("tag", ["abx", "axb", "aBx8b"])
@pytest.mark.parametrize("outlier", [0, 1e4])
def test_variance_stays_right_when_the_mean_dwarfs_the_spread(tag, outlier):
    (problem,) = problems(f"--bnorm --tag={tag} mb4ic3ih150")
    src = dense_inputs(problem)["src"] + np.float32(1e6)
    src[0, :, 0, 0] += outlier  # Spoils the kernel's first guess at the mean.
    variance = native_outputs(problem, {"src": src})["variance"]
    np.testing.assert_allclose(variance, src.astype(np.float64).var(axis=(0, 2, 3)), rtol=2e-6)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_every_16_bit_value_converts_exactly(isa, dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(numpy_type(dtype))
    (widen,) = problems(f"--reorder --sdt={dtype} {halves.size}")
    floats = native_outputs(widen, {"src": halves}, isa)["dst"]
    np.testing.assert_array_equal(floats, halves.astype(np.float32))
    # Each value, the ties between neighbours, and the floats on either side of those.
    ties = floats.view(np.uint32) + (1 << (12 if dtype == "f16" else 15))
    src = np.concatenate([floats, *((ties + 1 - i).view(np.float32) for i in range(3))])
    (narrow,) = problems(f"--reorder --ddt={dtype} {src.size}")
    with np.errstate(all="ignore"):
        got = native_outputs(narrow, {"src": src}, isa)["dst"].astype(np.float32)
        np.testing.assert_array_equal(got, src.astype(halves.dtype).astype(np.float32))


def test_work_in_place_is_checked_again_after_timing():
    in_place = "--eltwise --inplace=true --alg=exp 99 --bnorm --inplace=true --flags=C ic3ih5"
    assert_all_pass(benchpy(f"{in_place} --rnn --prop=BWD_DW sic4 --reorder --attr-post-ops=sum 9"))


def test_outputs_beyond_the_caches_pass():
    image = "--dir=FWD_D,BWD_D --tag=abx,axb mb4ic64ih128"
    copies = "--reorder --dtag=abx,axb 4x64x128x128 --eltwise --dir=FWD_D,BWD_D 4x64x128x128"
    assert_all_pass(benchpy(f"--mode=C --lrn {image} --bnorm {image} {copies}"))


def test_conv_takes_strided_views():
    assert_all_pass(benchpy("--conv --dir=FWD_B,BWD_D --strides=400x80x2::300x70x1 ic5iw33oc4kw3"))
