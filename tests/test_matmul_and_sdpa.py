"""What is particular to matmul and attention. The tests of every driver cover them too."""

import re
import resource
import subprocess
import sys

import numpy as np
import pytest
from in_process import dense_inputs, expected_outputs
from support import COMMAND, ISAS, assert_all_pass, benchpy, listed, problems

from benchpy import InputError
from benchpy.drivers.base.skipping import explained, skip_reason
from benchpy.reference import sdpa

SMALL = "1x2x3x4:1x2x4x5:1x2x5x4"


@pytest.mark.parametrize(
    ("words", "keys"),
    [
        (
            "--matmul --bia-dt=undef,f32 --bia_mask=1,2 2x3:3x4",
            ["", "--bia-dt=f32 --bia_mask=1 ", "--bia-dt=f32 "],
        ),
        ("--matmul --bia_dt=f32 --attr-fpmath=strict:false 2x3:3", ["--bia-dt=f32 "]),
        (
            "--matmul --attr-post-ops=SELECT:f32.per_oc 2x3:3x4",
            ["--attr-post-ops=select:f32.per_oc "],
        ),
        (f"--sdpa --mdt=f16 --mask=BUFFER {SMALL}", ["--mask=buffer --mdt=f16 "]),
    ],
)
def test_options_expand_and_print_as_in_benchdnn(words, keys):
    assert [re.fullmatch(r"\w+ (.*?)[0-9x:]+", each)[1] for each in listed(words)] == keys


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--matmul 2x3x4:4x5", "write both at one rank"),
        ("--matmul 2x3x4:3x4x5", "the batch sizes 2 and 3 differ"),
        ("--matmul 3x4", "expected 2 shapes"),
        ("--matmul 3:3", "at least two dimensions"),
        ("--matmul --wtag=ab --strides=:8x1: 3x4:4x5", "both --strides and the tag"),
        ("--matmul --encoding=dense 3x4:4x5", "does not have the form"),
        (f"--sdpa --mask=causal {SMALL}", "is not one of"),
        ("--sdpa 1x2x3x4:1x2x4x5", "expected 3 shapes"),
    ],
)
def test_mistakes(words, cause):
    with pytest.raises(InputError, match=cause):
        listed(words)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--runtime_dims_masks=1:0", "Invalid case: a tensor with sizes"),
        ("--stag=ab --wtag=ab --dtag=ab --runtime_dims_masks=2:0", "Invalid case: K is given"),
        ("--attr-scales=wei:per_ocic:f32:48x1", "Invalid case: the groups 48x1 do not divide"),
        ("--attr-scales=wei:per_ocic:f32:0x1", "Invalid case: the groups 0x1"),
        ("--encoding=csr+0.9::", "Case not supported: --encoding"),
        ("--grouped=1:2:lopsided", "Case not supported: the sizes lopsided of --grouped"),
        ("--attr-dropout=0.5", "Case not supported: --attr-dropout"),
        ("--attr-rounding-mode=dst:stochastic", "Case not supported: stochastic rounding"),
        ("--attr-precomputed-reductions=src:per_tensor:s32:1x32", "Case not supported: --attr-pre"),
        ("--dt=f4_e2m1 --attr-scales=dst:mx:e8m0:1x32", "Case not supported: scales that the"),
        ("--dt=f64", "Data type not supported"),
    ],
)
def test_what_matmul_skips(words, reason):
    (problem,) = problems(f"--matmul {words} 4x64:64x32")
    assert explained(skip_reason(problem), problem).startswith(reason)


@pytest.mark.parametrize(
    "shape", ["2x3x4:2x4x5:2x5x4", "1x2x3x4:1x2x5x4:1x2x5x4", "1x3x3x4:1x2x4x5:1x2x5x4"]
)
def test_attention_with_sizes_that_disagree_is_invalid(shape):
    assert benchpy(f"--sdpa {shape}").column("reason")[0].startswith("Invalid case: ")


def test_masks_have_the_meaning_that_they_have_in_benchdnn():
    options = "--bia-dt=f32 --attr-post-ops=add:f32:per_oc --attr-zero-points=wei:per_tensor:u4:8x2"
    scales = "--attr-scales=src:per_oc+wei:per_ocic:f16:4x1+dst:per_oc"
    (problem,) = problems(f"--matmul --dt=f32:u4:f32 {options} {scales} 2x3x16:2x16x6")
    assert {name: spec.shape for name, spec in problem.tensors().items()} == {
        **{"src": (2, 3, 16), "weights": (2, 16, 6), "dst": (2, 3, 6)},
        **{"bias": (1, 3, 1), "post_op_0": (1, 3, 1), "wei_zero_points": (2, 2, 3)},
        **{"src_scales": (1, 1, 16), "wei_scales": (1, 4, 6), "dst_scales": (1, 1, 6)},
    }


def test_the_whole_reference_of_attention_agrees_with_its_pieces():
    (problem,) = problems("--sdpa --dir=BWD_D --mask=buffer 2x4x70x5:2x2x5x9000:2x2x9000x3")
    inputs = dense_inputs(problem)
    given = [inputs[name] for name in ("query", "key", "value")]
    np.testing.assert_allclose(sdpa.forward(*given, inputs["mask"]), inputs["dst"], atol=1e-7)
    pieces = expected_outputs(problem, inputs)
    for piece, whole in zip(
        pieces.values(), sdpa.backward(*given, inputs["diff_dst"], inputs["mask"]), strict=True
    ):
        np.testing.assert_allclose(piece, whole, atol=1e-12)


@pytest.mark.parametrize("isa", ISAS)
def test_each_way_of_reading_the_weights_passes(isa):
    words = """
        --wtag=ab 1x300:300x275 7x2701:2701x275 20x2701:2701x275 30x2701:2701x275
        --dt=bf16,f16 2x70:70x275 --dt=f32,bf16,f16 --wtag=ba 7x70:70x75 40x70:70x75
        --dt=f32:s8:f32 --wtag=ab --attr-scales=wei:3:f16:48x1 --attr-zero-points=wei:3:s8:32x1
        5x2688:2688x275 --dt=f32:u4:f32 --wtag=any 5x2688:2688x75 30x4224:4224x75
        --reset --dt=s8:s8:f32 --attr-zero-points=,src:3:s8:1x3 --attr-scales=,src:3:f32:1x2
        60x36:36x75
    """
    assert_all_pass(run := benchpy(f"--mode=C --isa={isa} --threads=2 --matmul {words}"))
    impls = {re.split("[:+]", each)[1] for each in run.column("impl")}
    assert {"sweeps", "panels", "copied_panels", "dots", "streamed", "words"} <= impls


@pytest.mark.parametrize("isa", ISAS)
def test_outer_products_pass_at_every_depth_and_in_every_driver_that_uses_them(isa):
    shapes = " ".join(f"53x{depth}:{depth}x{4093 // depth}" for depth in range(1, 9))
    options = f"--mode=C --isa={isa} --threads=2"
    words = f"--wtag=abx --bia-dt=undef,f32 --attr-post-ops=,sum+relu {shapes} 3x5x2:3x2x259"
    assert_all_pass(run := benchpy(f"{options} --matmul {words}"))
    assert all("outer" in each for each in run.column("impl"))
    others = """
        --ip --dir=BWD_WB mb3ic1001oc67 --conv --stag=abx --dtag=abx mb2ic3ih19oc7kh1
        --rnn --prop=BWD_DW --alg=VANILLA_LSTM l1t2mb3sic70
    """
    assert_all_pass(benchpy(f"{options} {others}"))


def test_empty_tensors_pass():
    words = "--matmul --dt=f32,u8:s8:s8,f32:u4:f32 --bia-dt=f32 0x3:3x4 3x4:4x0 0x3x4:1x4x5 3x0:0x5"
    words += " --sdpa --dir=FWD_I,BWD_D 0x2x3x4:0x2x4x5:0x2x5x4 --dir=FWD_I 1x2x0x4:1x2x4x5:1x2x5x4"
    assert_all_pass(benchpy(words))


@pytest.mark.full
def test_attention_over_16384_keys_needs_no_matrix_of_scores():
    """That matrix would take 256 MiB in f32."""
    words = ["--mode=C", "--sdpa", "1x1x4096x8:1x1x8x16384:1x1x16384x8"]
    code = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)\n"
    code += f"print(resource.getrusage({resource.RUSAGE_CHILDREN}).ru_maxrss)"
    output = subprocess.check_output([sys.executable, "-c", code, *COMMAND, *words])
    assert int(output.split()[-1]) < 200 << 10


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        (
            "matmul,brg,undef,src:f32::blocked:ab:80x1:f0 wei:u4:a:blocked:ba::f0 "
            "bia:f32::blocked:ab::f0_mask3 dst:f32::blocked:ab::f0,"
            "attr-fpmath:strict:true attr-scales:wei:3:f16:32x1,,3x64:64x8",
            "matmul --dt=f32:u4:f32 --dtag=abx --strides=80x1:: --bia-dt=f32 --bia_mask=3 "
            "--attr-scales=wei:3:f16:32x1 --attr-fpmath=strict:true 3x64:64x8",
        ),
        (
            "sdpa,ocl,forward_inference,query:f16::blocked:abcd::f0 key:f16::blocked:abdc::f0 "
            "val:f16::blocked:abcd::f0 dst:f16::blocked:abcd::f0,,"
            f"msk:causal:top_left scl:div:f16,{SMALL}",
            f"sdpa --dt=f16:f16:f16:f16 --ktag=abdc --mask=causal_top_left --scale=div {SMALL}",
        ),
    ],
)
def test_logged_calls_replay(fields, problem):
    run = benchpy("replay - --mode=C", input=f"onednn_verbose,v1,primitive,exec,cpu,{fields},0.5\n")
    assert_all_pass(run)
    assert run.column("problem") == [problem]


@pytest.mark.parametrize("isa", ISAS)
def test_plain_weights_pass_when_they_are_widened_in_each_call(isa):
    words = """
        --matmul --dt=u8:s8:f32,s8:s4:f32 --wtag=ab,ba --attr-zero-points=,wei:common:3
        5x70:70x36 5x67:67x36 --ip --dt=u8:s8:f32 --wtag=abx mb3ic70oc35 mb3ic67oc35
    """
    assert_all_pass(benchpy(f"--mode=C --isa={isa} --fill=extreme {words}"))


def test_no_fill_warns_about_a_mask_of_minus_infinity():
    run = benchpy("--mode=C --fill=all --sdpa --mask=buffer 1x2x5x8:1x2x8x9:1x2x9x8")
    assert (run.column("status"), run.err) == (["PASSED"], "")
