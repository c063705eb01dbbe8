"""ONNX Runtime and OpenVINO as back ends."""

import re
from importlib.util import find_spec

import pytest
from outcomes import WRONG, assert_outcomes
from support import ISAS, assert_all_pass, benchpy, problems

from benchpy.backends.openvino import precision_for
from benchpy.drivers import DRIVERS

PEERS = [
    pytest.param(name, marks=pytest.mark.skipif(not find_spec(name), reason=f"it needs {name}"))
    for name in ("onnxruntime", "openvino")
]
EVERY_DRIVER = """
    --conv --stag=any,abx,axb --wtag=any,abx ic19ih9oc35kh3ph1 g3ic6iw11oc9ow6kw3sw2pw1dw1
    --stag=any --wtag=any --attr-post-ops=add:f32:per_oc+relu g16ic16ih7oc16kh3ph1
    --deconv g2ic4ih5oc6oh10kh3sh2ph1 --ip --wtag=any,abx mb3ic5ih2oc7
    --matmul --bia-dt=f32 --wtag=any,acb 2x5x7:1x7x3
    --sdpa --mask=none,causal_bottom_right 1x4x3x8:1x2x8x5:1x2x5x8
    --pool --alg=max,avg_p,avg_np --tag=abx,axb ic5ih9kh3sh2ph1 ic5ih4kh4 --lrn ic9ih3 ic9iw4ls3
    --bnorm --flags=G,GCHA ic5ih3 --lnorm --dir=FWD_I --flags=,CH,CM 3x19
    --gnorm --dir=FWD_I --flags=,CH g2ic6ih3
    --eltwise --alpha=0.5 --beta=2 --alg=relu,elu,clip,linear,square,abs,round,exp 3x17
    --softmax --alg=SOFTMAX,LOGSOFTMAX --axis=0,2 3x4x5 --binary --alg=sub,max,ne,lt 3x4x5:1x4x1
    --reduction --alg=sum,max,mean 3x4x5:1x4x1 --prelu 3x4x5:1x4x1
    --resampling --alg=nearest,linear ic3ih4oh8 --shuffle --group=2 2x6x3 --concat 2x3:2x4
    --sum --scales=0.5 3x5 --reorder --dtag=axb 2x3x4
    --rnn --activation=TANH --alg=VANILLA_RNN,VANILLA_LSTM,VANILLA_GRU,LBR_GRU l2t3mb2sic5
    --direction=right2left l1t3mb2sic5
"""


@pytest.mark.parametrize("peer", PEERS)
def test_every_driver_passes(peer):
    """ONNX Runtime's lrn loses precision after an outlier; see docs/findings.md."""
    run = benchpy(f"--backend={peer} --mode=C --threads=2 {EVERY_DRIVER}")
    known = [x for x in run.column("problem") if peer == "onnxruntime" and x.startswith("lrn")]
    assert_outcomes(run, {WRONG: known})
    assert run.out.count("This data has outliers") == len(known)
    assert set(run.column("driver")) == set(DRIVERS)


@pytest.mark.parametrize("peer", PEERS[:1])
def test_both_directions_of_an_rnn_pass(peer):
    """OpenVINO gets them wrong; see docs/findings.md."""
    words = "--rnn --alg=VANILLA_LSTM,LBR_GRU --direction=concat,sum l2t3mb2sic5"
    assert_all_pass(benchpy(f"--backend={peer} --mode=C {words}"))


@pytest.mark.parametrize("peer", PEERS)
def test_what_onnx_cannot_express_is_skipped_with_the_reason(peer):
    words = "--pool --dir=BWD_D ic3ih4kh2 --eltwise --dt=bf16 5 --softmax --stag=aBx8b 2x19x3"
    reasons = benchpy(f"--backend={peer} {words}").column("reason")
    assert [each.partition(": ")[2] for each in reasons] == [
        "a backward pass",
        "a type other than f32",
        "blocks or gaps",
    ]


@pytest.mark.parametrize("peer", PEERS[:1])
def test_onnx_runtime_takes_integers_and_quantized_weights(peer):
    words = "--matmul --dt=u8:s8:s32,u8:s8:f32 --wtag=any,ab 5x64:64x19"
    words += " --dt=f32:u4:f32,f32:s4:f32,f32:s8:f32 --wtag=any --attr-fpmath=strict:true"
    words += " --attr-scales=wei:per_ocic:f32:32x1 1x64:64x19 9x96:96x5"
    assert_all_pass(run := benchpy(f"--backend={peer} --mode=C {words}"))
    assert all("MatMulInteger" in each for each in run.column("impl")[:4])
    assert all("MatMulNBits" in each for each in run.column("impl")[4:])


def test_openvino_may_round_only_the_factors_of_a_product_to_bf16():
    words = "--conv --attr-fpmath=strict,tf32,bf16,any ic3ih4oc3kh1 --eltwise --attr-fpmath=bf16 3"
    assert list(map(precision_for, problems(words))) == ["f32", "f32", "bf16", "bf16", "f32"]


@pytest.mark.skipif("avx2" not in ISAS, reason="the blocked layouts are those of x86")
@pytest.mark.parametrize("peer", PEERS)
def test_a_conversion_is_timed_only_for_a_layout_that_was_named(peer):
    run = benchpy(f"--backend={peer} --conv ic32ih9oc48kh3 --stag=abx --dtag=abx ic32ih9oc48kh3")
    assert_all_pass(run)
    assert ["reorder" in each.lower() for each in run.column("impl")] == [False, True]


def test_a_run_with_several_peers_ends_with_the_ratio_to_the_fastest(tmp_path):
    kernel = "import time\ndef eltwise(problem, tensors):\n    time.sleep({})\n"
    for name, slow in (("one", 5), ("two", 7)):
        text = kernel.format(f"0.02 if problem.shape.size == {slow} else 0")
        (tmp_path / f"{name}.py").write_text(text)
    run = benchpy(
        "--backend=native,one.py,two.py --mode=P --fix-times-per-prb=3 --eltwise 5 7", cwd=tmp_path
    )
    title, *lines, overall = run.out.splitlines()[-4:]
    assert title == "speed of native over the fastest of the others (above 1 is faster):"
    assert [re.search(r"\((.*)\)", each)[1] for each in lines] == ["two.py", "one.py"]
    times = {(row["problem"][-1], row["backend"]): float(row["time_min_ms"]) for row in run.rows}
    wanted = times["5", "two.py"] / times["5", "native"]
    assert float(lines[0].split()[0].removeprefix("ratio:")) == pytest.approx(
        wanted, rel=0.01, abs=0.001
    )
    assert overall.endswith("cases:2")
