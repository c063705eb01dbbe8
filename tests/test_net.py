"""`benchpy net`: layers feed each other, and each is checked on what it received."""

import numpy as np
import pytest
from in_process import NATIVE, dense_inputs
from support import ISAS, benchpy, needs_onednn, problems, read_rows

from benchpy.harness.check.context import Resources
from benchpy.net.chain import Chain
from benchpy.net.reading import read_net
from benchpy.tensors.layout import Layout

EVERY_LAYER = """
--conv mb3ic3ih13oc16kh3ph1nconv
--bnorm --flags=CH mb3ic16ih13
--eltwise --alg=tanh_dst --tag=abx 3x16x13x13
--lrn mb3ic16ih13
--shuffle --group=4 3x16x13x13
--pool --tag=axb mb3ic16ih13kh3sh2
--reorder --dtag=abx 3x16x6x6
--deconv mb3ic16ih6oc5kh2sh2
--ip mb3ic720oc10
--softmax --alg=LOGSOFTMAX 3x10
"""
INT8 = """
--reorder --ddt=u8 --attr-scales=dst:common:0.25 2x5x9x9
--conv --dir=FWD_I --dt=u8:s8:u8 --attr-scales=wei:per_oc+dst:common:512 --attr-post-ops=relu
ic5ih9oc8kh3
--pool --dir=FWD_I --dt=u8 ic8ih7kh2sh2
--ip --dir=FWD_I --dt=u8:s8:f32 ic8ih3oc4
"""
THREE = "--eltwise --alg=abs 2x5\n--eltwise --alg=square 2x5\n--eltwise --alg=sqrt 2x5"
KERNELS = """
import ctypes
import numpy as np

calls = 0

def eltwise(problem, tensors):
    global calls
    src, dst = tensors["src"], tensors["dst"]
    dst[...] = getattr(np, problem.alg)(src)
    if problem.alg == "square":
        calls += 1
        {}
"""
KEEPER = """
import benchpy

def prepare(problem, inputs, context):
    t = {name: context.tensor(name).logical() for name in problem.tensors()}
    if "KEPT" in t:
        t["KEPT"] = t["KEPT"].copy()

    def run():
        if problem.dir == "FWD_D":
            t["dst"][...] = t["src"] @ t["weights"].T
        elif problem.dir == "BWD_D":
            t["diff_src"][...] = t["diff_dst"] @ t["weights"]
        else:
            t["diff_weights"][...] = t["diff_dst"].T @ t["src"]

    return benchpy.Plan("keeper", run, context.outputs)
"""


@pytest.fixture
def net(tmp_path):
    def run(text, words="", **options):
        (tmp_path / "file").write_text(text)
        return benchpy(f"net file {words}", cwd=tmp_path, **options)

    return run


def passes(run):
    return [f"{row['driver']} {row['dir']}".strip() for row in run.rows]


def test_alexnet_train_runs_the_passes_of_a_step_and_times_them():
    run = benchpy("net alexnet_train --alg=auto --mb=2")
    assert passes(run) == [
        *("conv FWD_B", "eltwise FWD_D", "lrn FWD_D", "pool FWD_D"),
        *("pool BWD_D", "lrn BWD_D", "eltwise BWD_D", "conv BWD_WB", "net"),
    ]
    assert (run.status, set(run.column("status"))) == (0, {"PASSED"})
    *layers, step = map(float, run.column("time_min_ms"))
    assert 0 < sum(layers) <= 1.001 * step
    assert run.column("repro")[0] == "benchpy net alexnet_train --alg=auto --mb=2"
    assert "whole step" in run.out.splitlines()[-2]


@pytest.mark.parametrize(("name", "count"), [("alexnet", 21 + 20 + 8), ("vgg16", 22)])
def test_the_bundled_nets_fit_together(name, count):
    assert len(read_net([name]).passes) == count


@pytest.mark.parametrize("backend", ["native", pytest.param("onednn", marks=needs_onednn), "torch"])
def test_every_kind_of_layer_passes(net, backend):
    run = net(EVERY_LAYER, f"--backend={backend}")
    assert (run.status, run.column("status")) == (0, ["PASSED"] * 23)


def test_an_int8_net_infers(net):
    assert net(INT8).column("status") == ["PASSED"] * 5
    saturated = net(INT8.replace("+dst:common:512", ""))
    assert saturated.column("status")[1] == "MISTRUSTED" and saturated.status == 0


def chain_of(path, backend=NATIVE):
    read = read_net([str(path)])
    chain = Chain(backend, read.layers, 0, True, lambda *_: None)
    assert all(chain.add(Resources(2, ISAS[0])) for _ in read.passes)
    return chain


def run_step(chain):
    for call in chain.calls:
        call.prepared.plan.run()


def test_a_step_reads_its_input_and_plain_weights_anew(tmp_path):
    """Both passes are linear, so doubling the first buffer of either doubles what comes out."""
    (tmp_path / "file").write_text(
        "--conv --dir=FWD_D --alg=wino ic8ih12oc16kh3 --pool ic16ih10kh2"
    )
    chain = chain_of(tmp_path / "file")
    for key in ((0, "weights"), (0, "src")):
        before = chain._held[1, "dst"][0].logical().copy()
        own = chain._held[key][0]
        assert own.layout.matches_tag("abx")
        own.data[...] *= 2
        run_step(chain)
        np.testing.assert_array_equal(chain._held[1, "dst"][0].logical(), 2 * before)
    assert str(chain.calls[-1].checker.problem).endswith("--dtag=abx 16x8x3x3")


def test_pytorchs_results_reach_the_next_layer_in_a_timed_step(tmp_path):
    from benchpy import backends

    (tmp_path / "file").write_text("--pool --dir=FWD_I ic3iw8kw2sw2 --ip --dir=FWD_I ic12oc5")
    chain = chain_of(tmp_path / "file", backends.load("torch", ""))
    before = chain._held[1, "dst"][0].logical().copy()
    chain._held[0, "src"][0].data[...] *= 2
    run_step(chain)
    np.testing.assert_array_equal(chain.calls[-1].prepared.plan.outputs()["dst"], 2 * before)


@pytest.mark.parametrize(
    ("fault", "statuses", "reason"),
    [
        ("pass", "PASSED PASSED PASSED PASSED", ""),
        ("dst[1, 2] += 1", "PASSED FAILED PASSED FAILED", "errors:1 total:10"),
        ("dst[1, 2] = np.nan", "PASSED FAILED SKIPPED FAILED", "errors:1 total:10"),
        (
            "ctypes.memset(src.ctypes.data, 0, 4)",
            "PASSED FAILED PASSED FAILED",
            "wrote to the input",
        ),
        ("ctypes.string_at(0)", "PASSED FAILED SKIPPED FAILED", "crashed: SIGSEGV"),
        ("dst += calls > 3", "PASSED FAILED PASSED FAILED", "wrong after timing"),
        ("assert calls < 4", "PASSED FAILED PASSED FAILED", "AssertionError"),
        (
            "calls > 4 and ctypes.string_at(0)",
            "FAILED FAILED FAILED FAILED",
            "while the step was timed",
        ),
        ("raise __import__('benchpy').Unsupported('no')", "PASSED SKIPPED SKIPPED SKIPPED", "no"),
    ],
)
def test_a_fault_is_laid_at_its_own_layer(net, tmp_path, fault, statuses, reason):
    (tmp_path / "mine.py").write_text(KERNELS.format(fault))
    run = net(THREE, "--backend=mine.py --dir=FWD_I")
    assert run.column("status") == statuses.split()
    assert reason in run.column("reason")[1]
    assert run.status == (set(statuses.split()) != {"PASSED"})
    assert all(run.column("time_min_ms")) == (fault == "pass")


@pytest.mark.parametrize(("kept", "failing"), [("src", [0, 1]), ("weights", [0, 1, 3])])
def test_a_plan_that_keeps_its_data_or_trained_weights_fails(net, tmp_path, kept, failing):
    (tmp_path / "mine.py").write_text(KEEPER.replace("KEPT", kept))
    run = net("--ip --dir=FWD_D ic3oc4 ic4oc5", "--backend=mine.py")
    assert [
        n for n, status in enumerate(run.column("status")[:-1]) if status == "FAILED"
    ] == failing


def test_post_op_operands_leave_a_layers_layout_alone(net):
    text = "--conv --dir=FWD_I --attr-post-ops=add:f32:per_oc+prelu ic3ih6oc16kh3"
    run = net(f"{text} --pool --dir=FWD_I --attr-post-ops=mul:f32:per_tensor ic16ih4kh3")
    assert run.column("status") == ["PASSED"] * 3
    assert "+reorder" not in run.column("impl")[1]


def test_values_keep_their_size_along_a_deep_net(net):
    assert set(net("--ip --dt=f16" + " ic16oc16" * 60, "--mode=C").column("status")) == {"PASSED"}


def test_no_kernel_is_blamed_for_nan_that_it_was_given(net):
    run = net("--eltwise --alg=tanh 2x9 --alg=log 2x9 --ip ic9oc2")
    assert (run.status, run.column("status")[1:3]) == (1, ["PASSED", "SKIPPED"])
    assert "NaN" in run.column("reason")[2]


def test_a_fused_relu_on_its_kink_may_go_either_way():
    (problem,) = problems("--bnorm --dir=BWD_DW --flags=CHR mb50ic1")
    inputs = dense_inputs(problem)
    inputs["shift"][:], inputs["diff_dst"][7] = 0, 1
    found = []
    for way in (-np.inf, np.inf):
        inputs["src"][7] = np.nextafter(inputs["mean"], np.float32(way))
        found.append({each.output: each for each in problem.expect(inputs, exact=False)})
    for name, below in found[0].items():
        assert (abs(below.values - found[1][name].values) <= below.bound).all()
    assert np.delete(found[0]["diff_src"].bound, 7).max() < 0.2 * found[0]["diff_src"].bound[7]


def test_a_dump_holds_what_the_layer_received(net, tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS.format("dst += 1"))
    net(THREE, "--backend=mine.py --dir=FWD_I --dump=dumps")
    (saved,) = map(np.load, (tmp_path / "dumps").iterdir())
    assert saved["src"].min() > 0  # It came through abs.
    np.testing.assert_array_equal(saved["actual_dst"], saved["src"] ** 2 + 1)


@pytest.mark.parametrize(
    ("text", "words", "backward"),
    [
        ("--pool ic2iw4kw1 --lrn ic2iw4", "", ["lrn BWD_D", "pool BWD_D"]),
        ("--pool ic2iw4kw1 --ip --dir=FWD_D ic8oc3", "", ["ip BWD_W"]),
        ("--ip ic3oc3 ic3oc2", "", ["ip BWD_WB", "ip BWD_D", "ip BWD_WB"]),
        ("--ip --dir=FWD_I ic3oc3 --eltwise 2x3 --ip ic3oc2", "", ["ip BWD_WB"]),
        ("--ip --dir=FWD_I ic3oc3 --eltwise 2x3", "", []),
        ("--ip ic3oc3 --eltwise 2x3", "--dir=FWD_I", []),
    ],
)
def test_gradients_flow_as_far_as_something_learns(net, text, words, backward):
    assert [each for each in passes(net(text, f"--mode=L {words}")) if "BWD" in each] == backward


def test_inference_keeps_the_bias():
    assert "bias" in read_net(["alexnet_train", "--dir=FWD_I"]).layers[0].problem.tensors()


@pytest.mark.parametrize(
    ("text", "words", "parts"),
    [
        (
            "--conv ic3ih8oc4kh3nfirst\n--pool ic4ih8kh2nsecond",
            "",
            ["first' (file:1) gives 2x4x6x6", "second' (file:2) takes 2x4x8x8"],
        ),
        ("--eltwise 2x6\n--softmax 2x3x2", "", ["(file:1) gives 2x6", "(file:2) takes 2x3x2"]),
        ("--eltwise 2x6 --dt=bf16\n2x6", "", ["(file:1) gives f32", "(file:2) takes bf16"]),
        ("--eltwise --dir=BWD_D 2x6", "", ["forward passes only"]),
        ("--sum 2x6", "", ["several inputs"]),
        ("--eltwise --inplace=true 2x6", "", ["overwrite"]),
        ("--ip --attr-post-ops=relu ic3oc2", "", ["no gradient flows", "(file:1)"]),
        ("--eltwise --alg=relu,abs 2x6", "", ["file:1", "--alg lists several"]),
        ("--eltwise 2x6", "--alg=relu,abs", ["--alg lists several"]),
        ("--eltwise 2x6", "--alg=auto", ["'auto' is not one of"]),
        ("--eltwise 2x6", "--mb=x", ["--mb=x"]),
        ("--eltwise 2x6", "--fill=all", ["net takes no --fill"]),
        ("--eltwise 2x6", "--mode=B", ["modes"]),
        ("--eltwise 2x6", "--csv=file", ["this file is an input"]),
        ("--eltwise 2x6", "other", ["one FILE, not 2"]),
        ("--eltwise" + " 2" * 1001, "", ["limit of 1,000"]),
        ("# nothing", "", ["names no problem"]),
    ],
    ids=lambda each: str(each)[:30],
)
def test_mistakes(net, text, words, parts):
    run = net(text, words, report=False)
    assert (run.status, run.out, len(run.err.splitlines())) == (2, "", 1)
    assert [part for part in parts if part not in run.err] == []


def test_a_misspelt_name_gets_the_nearest():
    assert "did you mean vgg16?" in benchpy("net vgg19").err


def test_a_net_too_large_for_memory_is_skipped():
    assert set(benchpy("net vgg16 --mb=100000").column("reason")[:-1]) == {"Not enough RAM"}


def test_reports_of_a_net_compare(net, tmp_path):
    net(THREE, "--csv=a.csv", report=False)
    run = benchpy("compare a.csv a.csv", cwd=tmp_path)
    assert (run.status, run.column("problem")) == (
        0,
        [r["problem"] for r in read_rows(tmp_path / "a.csv")],
    )


@pytest.mark.parametrize("tag", ["abcd", "acdb", "aBcd8b", "cdba", "ABcd4b16a4b", "AcdB16a2b"])
@pytest.mark.parametrize("shape", [(33, 17, 2, 3), (1, 1, 1, 1), (5, 1, 3, 1), (16, 16, 1, 1)])
def test_a_layouts_tag_gives_it_back(tag, shape):
    layout = Layout.from_tag(tag, shape)
    again = Layout.from_tag(layout.tag, shape)
    assert (again.same_places(layout), again.size) == (True, layout.size)
