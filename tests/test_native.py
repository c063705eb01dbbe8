"""The C kernels against the references, on every instruction set that this CPU runs."""

import numpy as np
import pytest
from in_process import dense_inputs, native_outputs
from outcomes import MISTRUSTED, assert_outcomes, assert_recorded
from support import (
    EDGES,
    ISA_SHARDS,
    ISAS,
    SMOKE,
    TYPED_EDGES,
    assert_all_pass,
    batch_text,
    benchpy,
    listed,
    problems,
)

from benchpy.drivers import DRIVERS
from benchpy.syntax.batch import bundled_names
from benchpy.tensors.dtypes import numpy_type


@pytest.mark.parametrize(("isa", "shard"), ISA_SHARDS)
def test_edge_files_pass(isa, shard):
    run = benchpy(f"--mode=C --isa={isa} --shard={shard} --threads=3 {EDGES}")
    assert_recorded(run, "edges", shard_of=listed(EDGES))


@pytest.mark.parametrize(("isa", "shard"), ISA_SHARDS)
def test_integers_and_epilogues_pass_on_the_edges(isa, shard):
    words = f"--mode=C --fill=default,extreme --isa={isa} --shard={shard} --threads=3"
    assert_recorded(benchpy(f"{words} {TYPED_EDGES}"), "typed_edges", shard_of=listed(TYPED_EDGES))


@pytest.mark.parametrize(
    "isa", [ISAS[0], *(pytest.param(isa, marks=pytest.mark.full) for isa in ISAS[1:])]
)
def test_smoke_files_pass(isa):
    assert_recorded(benchpy(f"--mode=C --isa={isa} --threads=3 {SMOKE}"), "smoke")


@pytest.mark.parametrize("driver", DRIVERS)
def test_every_other_bundled_file_passes(driver, pytestconfig):
    """Without --full, all are read and a fifth of the cases run."""
    names = set(bundled_names(driver)) - {"edge", "smoke", "algorithms", "field_faults"}
    shard = "" if pytestconfig.getoption("full") else "--shard=1/5"
    assert_all_pass(benchpy(f"--mode=C {shard} --{driver} " + " --reset ".join(sorted(names))))


def test_results_repeat_bit_for_bit():
    assert_recorded(benchpy(f"--mode=B --threads=7 {SMOKE}"), "smoke")


@pytest.mark.full
@pytest.mark.parametrize("isa", ISAS)
def test_generated_problems_pass_every_fill(isa):
    number = ISAS.index(isa)
    words = f"--mode=C --fill=all --isa={isa} --threads={(7, 1, 2)[number]} -"
    batch = "\n".join(batch_text(f"--{d}", 8 if d == "rnn" else 20, number) for d in DRIVERS)
    assert_recorded(benchpy(words, input=batch), f"generated_{number}")


@pytest.mark.full
def test_faults_seen_in_other_libraries_are_not_ours():
    drivers = [driver for driver in DRIVERS if "field_faults" in bundled_names(driver)]
    words = " ".join(f"--{driver} field_faults" for driver in drivers)
    assert_all_pass(benchpy(f"--mode=C --fill=all {words}"))


@pytest.mark.parametrize("isa", ISAS)
def test_lrn_edges_pass_every_fill(isa):
    options = "--dir=FWD_D,BWD_D --alg=ACROSS,WITHIN"
    assert_all_pass(benchpy(f"--mode=C --fill=all --isa={isa} --lrn {options} edge"))


def test_an_empty_batch_passes():
    shapes = "mb0ic3ih5oc4kh3 mb0ic3iw5oc4kw1 g2mb0ic2iw5oc2kw3"
    conv = f"--alg=direct,auto --dir=FWD_B,BWD_D,BWD_WB {shapes}"
    pool = "--dir=FWD_D,BWD_D mb0ic3ih5kh3"
    others = "--lrn mb0ic3ih4 --bnorm --dir=FWD_I mb0ic3 --eltwise 0x3 3x0 --reorder --dtag=ba 0x3"
    others += " --ip --dir=FWD_B,BWD_D,BWD_WB --dt=f32,u8:s8:u8 mb0ic3oc5 --softmax 0x3 3x0"
    others += " --deconv --dir=FWD_B,BWD_D,BWD_WB mb0ic3ih5oc4kh3 --shuffle 0x3 3x0 --sum 0x3"
    others += " --concat 0x3:0x2 2x0:2x0 --conv --attr-post-ops=sum+tanh mb0ic3ih5oc4kh3"
    others += " --lnorm --dir=FWD_D,BWD_D 0x3 --gnorm g1mb0ic3 --binary 0x3:1x3 --reduction 0x3:0x1"
    others += " --prelu 0x3:1x3 --resampling --dir=FWD_D,BWD_D mb0ic3iw2ow3"
    run = benchpy(f"--conv {conv} --pool --tag=abx,axb {pool} {others} --rnn mb0sic4")
    # The weights' gradient is a sum of no terms, so zeros are right.
    zeros = f"--conv --dir=BWD_WB --alg=direct,auto {shapes} --deconv --dir=BWD_WB mb0ic3ih5oc4kh3"
    zeros += " --ip --dir=BWD_WB --dt=f32,u8:s8:u8 mb0ic3oc5"
    assert_outcomes(run, {MISTRUSTED: listed(zeros)})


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


@pytest.mark.full
def test_outputs_beyond_the_caches_pass():
    image = "--dir=FWD_D,BWD_D --tag=abx,axb mb4ic64ih128"
    copies = "--reorder --dtag=abx,axb 4x64x128x128 --eltwise --dir=FWD_D,BWD_D 4x64x128x128"
    layers = "--lnorm --dir=FWD_D,BWD_DW 4099x1023 --binary 4099x1023:1x1023"
    layers += " --prelu --dir=BWD_DW 4099x1023:1 --resampling --tag=abx,axb mb4ic64ih32oh161"
    assert_all_pass(benchpy(f"--mode=C --lrn {image} --bnorm {image} {copies} {layers}"))


def test_conv_takes_strided_views():
    assert_all_pass(benchpy("--conv --dir=FWD_B,BWD_D --strides=400x80x2::300x70x1 ic5iw33oc4kw3"))


def test_an_rnn_passes_when_weights_of_one_sign_make_its_errors_alike():
    problem = "--rnn --prop=BWD_DW --alg=VANILLA_AUGRU l1t4mb10sic57slc1dhc57dic57"
    assert_all_pass(run := benchpy(f"--mode=C --fill=negative {problem}"))
    assert float(run.rows[0]["error_ratio"]) < 0.8


@pytest.mark.parametrize("isa", ISAS)
def test_narrow_transpositions_stay_inside_their_buffers(isa):
    """With a side rounded up to whole vectors, these pieces are too large to be widened."""
    words = "--reorder --sdt=s8 --stag=acb --dtag=aCb48c 2x166x91 --stag=ba --dtag=ab 166x48"
    words += " --matmul --dt=u8:u8:f32 --wtag=cab 2x3x1:2x1x643"
    assert_all_pass(benchpy(f"--mode=C --isa={isa} --threads=1 {words}"))


@pytest.mark.parametrize("isa", ISAS)
def test_winograd_on_integers_is_exact(isa):
    options = "--impl=winograd --alg=auto --dt=u8:s8:u8,s8:s8:s32 --attr-zero-points=,src:common:7"
    shapes = "ic19ih9oc35kh3ph1 mb3ic64ih14iw5oc130kh3kw3 ic33ih4oc1kh3ph2 mb1ic1827ih4oc3kh3"
    run = benchpy(
        f"--mode=C --fill=default,extreme --isa={isa} --threads=3 --conv {options} {shapes}"
    )
    assert_all_pass(run)
    assert set(run.column("impl")) == {f"{isa}:winograd_words"}


# Each line takes a path that only such shapes or types do.
SPECIAL_PATHS = """
    --conv --dt=u8:s8:u8 --stag=any,axb --attr-zero-points=,src:common:3 --attr-scales=,wei:per_oc
    g8ic32ih9oc32kh3ph1 g12ic24ih9oc48kh3ph1 g4ic4ih9oc8kh3ph1 g32ic256ih7oc128kh1
    --deconv --dt=u8:s8:s8 g8ic16ih5oc32kh3
    --conv --dt=bf16 --dir=FWD_B,BWD_D ic18ih9oc34kh3ph1 --ip --dt=bf16 mb7ic70oc33
    --matmul --dt=bf16,bf16:bf16:f32,u8:s8:s8 --bia-dt=f32 --wtag=any,abx,acb 2x33x70:2x70x83
    --matmul --dt=u8:s8:s32 --wtag=ab,ba 5x67:67x130 5x68:68x130
    --ip --dir=BWD_WB,BWD_D --wtag=any,abx mb2001ic1oc1 mb999ic3oc5 mb2ic3oc3000
    --pool --dir=BWD_D --tag=abx,axb,aBx8b mb1ic2iw2000kw501pw250 ic19ih20kh9ph2
    --pool --dir=FWD_D,BWD_D --dt=bf16 --alg=max,avg_np --tag=axb,aBx8b ic19ih61kh3sh2ph1
    --softmax --sdt=bf16 --ddt=f16 --dir=FWD_D,BWD_D 2x21x37x33 3x5000 900x10
    --shuffle --dt=bf16,f32,u8 --tag=aBx8b,axb --group=4 19x32x2x1
    --lnorm --dt=f32,bf16 --flags=CH,M 1001x1 131x58 --eltwise --dt=f16 --dir=FWD_D,BWD_D 9001
    --bnorm --dt=bf16,f16 --dir=FWD_D,BWD_DW --flags=CHR --tag=abx,axb ic19ih9
    --dt=f16 --dir=FWD_D --flags= --tag=aBx4b mb3ic1ih33iw1eps1e-05
    --reorder --sdt=s8 --ddt=s8 --stag=abc --dtag=bac 5x7x12
"""


@pytest.mark.parametrize("isa", ISAS)
def test_lopsided_shapes_and_narrow_types_pass(isa):
    assert_all_pass(benchpy(f"--mode=C --isa={isa} --threads=3 {SPECIAL_PATHS}"))
