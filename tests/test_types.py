"""Narrow types and attributes: worked examples, every integer kernel, and what is skipped."""

import numpy as np
import pytest
from in_process import native_outputs
from outcomes import assert_recorded
from support import ISAS, assert_all_pass, benchpy, problems

from benchpy.drivers.base.inputs import data_sets
from benchpy.drivers.base.skipping import skip_reason
from benchpy.grammar.attributes import BINARY_ALGORITHMS, ELTWISE_ALGORITHMS

POINT = "mb1ic1iw1oc1kw1"


def outputs_of(words, **inputs):
    (problem,) = problems(words)
    specs = problem.tensors()
    drawn = data_sets(problem, "default")[0].inputs(specs, 0, 0)
    given = {n: np.reshape(x, specs[n].shape).astype(drawn[n].dtype) for n, x in inputs.items()}
    return {name: x.ravel().tolist() for name, x in native_outputs(problem, drawn | given).items()}


@pytest.mark.parametrize("isa", ISAS)
def test_each_kind_of_integer_product_is_exact_over_the_full_range(isa):
    shapes = "ic64ih7oc70kh3ph1 g3ic15ih5oc9kh3sh2ph1 g70ic70ih9oc70kh3ph1"
    kinds = (f"--skip-impl={names} {shapes}" for names in ("", "vnni,sdot", "vnni,sdot,pairs"))
    words = f"--conv --dir=FWD_I --dt=u8:s8:s32,s8:s8:s32,s8:u8:s32 {' '.join(kinds)}"
    run = benchpy(f"--mode=C --fill=all --isa={isa} {words}")
    assert_all_pass(run)
    assert set(run.column("error_ratio")) == {"0"}


def test_a_sum_of_integers_keeps_every_bit():
    src, weights = [255] * 999, [127] * 999
    dst = outputs_of("--ip --dir=FWD_I --dt=u8:s8:s32 mb1ic999oc1", src=src, weights=weights)["dst"]
    assert dst == [999 * 255 * 127] and np.float32(dst[0]) != np.float64(dst[0])


def test_attributes_apply_in_onednns_order():
    words = (
        "--conv --dt=u8:s8:s8 --attr-scales=src:common:0.5+wei:common:3+dst:common:4 "
        f"--attr-zero-points=src:common:2+dst:common:-5 --attr-post-ops=sum:2:1+linear:-1 {POINT}"
    )
    # ((10 - 2) * 7 * 0.5 * 3 + 6 + 2 * (4 - 1)) * -1 / 4 - 5
    assert outputs_of(words, src=10, weights=7, bias=6, dst=4) == {"dst": [-29]}


def test_padding_holds_the_zero_point():
    words = "--conv --dir=FWD_I --dt=u8:s8:s32 --attr-zero-points=src:common:9 mb1ic1iw1oc1kw3pw1"
    assert outputs_of(words, src=10, weights=[100, 3, 100]) == {"dst": [3]}


def test_a_sum_reads_dst_as_its_own_type():
    words = f"--conv --dir=FWD_I --dt=u8:s8:s8 --attr-post-ops=sum:0.25:0:u8 {POINT}"
    assert outputs_of(words, src=1, weights=1, dst=-4) == {"dst": [1 + 252 // 4]}


@pytest.mark.parametrize(("mode", "stored"), [("environment", [2, -2, 3]), ("down", [1, -3, 2])])
def test_rounding_modes(mode, stored):
    for words in ("--reorder --ddt=s8 {} 3", "--sum --sdt=f32 --ddt=s8 --dtag=a {} 3"):
        name = "src" if "reorder" in words else "src_0"
        words = words.format(f"--attr-rounding-mode=dst:{mode}")
        assert outputs_of(words, **{name: [1.5, -2.25, 2.75]}) == {"dst": stored}


def test_compensation_sums_what_was_stored():
    words = "--reorder --ddt=s8 --dtag=ba --oflag=s8s8_comp:1+zp_comp:2 2x2"
    found = outputs_of(words, src=[1.4, 300, -3, 4])
    assert found == {"dst": [1, 127, -3, 4], "s8s8_comp": [-16384, -128], "zp_comp": [2, -131]}


def test_an_empty_window_gives_the_lowest_value_of_the_type():
    assert outputs_of("--pool --dt=f16 mb1ic1iw1ow2kw1pw1", src=3) == {"dst": [-65504, 3]}


def test_every_post_op_passes_every_fill_on_every_driver():
    functions = [f"{name}:0.5:2" for name in ELTWISE_ALGORITHMS]
    chains = ",".join(functions + [f"{name}:bf16:per_oc" for name in BINARY_ALGORITHMS])
    shapes = {"conv": "ic5iw9oc19kw3", "pool": "ic19iw9kw3", "softmax": "3x19", "eltwise": "3x19x2"}
    words = " ".join(f"--{name} --attr-post-ops={chains} {shape}" for name, shape in shapes.items())
    assert_recorded(benchpy(f"--mode=C --fill=all {words}"), "post_ops")


def test_narrow_types_round_down_too():
    words = "--attr-rounding-mode=dst:down"
    copies = f"--reorder {words} --ddt=bf16,f16,s32,u8 --attr-scales=,src:common:0.3 999"
    run = benchpy(f"--mode=C --fill=all {copies} --conv {words} --dt=bf16,f16 ic5iw9oc19kw3")
    assert_all_pass(run)


def test_every_rnn_configuration_passes():
    floats = "bf16,f16,bf16f32,f16f32"
    integers = "u8u8u8u8,u8u8u8f32,f32u8f32u8,f32u8f32f32,s8s8s8s8,f32s8f32f32"
    cells = "--alg=VANILLA_LSTM,VANILLA_GRU --direction=sum l2t3mb3sic19"
    words = f"--rnn --cfg={floats},{integers} {cells} --prop=BWD_DW --cfg={floats} {cells}"
    assert_all_pass(benchpy(f"--mode=C {words}"))


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        *((f"--dt={name}", "Data type not supported") for name in ("e8m0", "f4_e2m1", "s4", "f64")),
        ("--attr-post-ops=add:u4", "Data type not supported"),
        ("--attr-dropout=0.5", "Case not supported: --attr-dropout"),
        ("--attr-rounding-mode=dst:stochastic", "Case not supported: stochastic rounding"),
        ("--attr-post-ops=dw:k3s1p1", "Case not supported: the fused depthwise post-op"),
        ("--dir=BWD_D --attr-post-ops=relu", "Case not supported: --attr-post-ops"),
        ("--attr-scales=src1:common:2", "Case not supported: --attr-scales"),
        ("--attr-scales=src:per_dim_1", "Case not supported: scales or zero points along"),
        ("--attr-post-ops=" + "+".join(["relu"] * 33), "Case not supported: more than 32"),
        ("--attr-zero-points=src:common:1", "Invalid case"),
        ("--attr-post-ops=sum:1:0:s8", "Invalid case"),
    ],
)
def test_what_is_lacking_is_skipped_with_its_reason(words, reason):
    (problem,) = problems(f"--conv {words} {POINT}")
    assert skip_reason(problem).startswith(reason)
