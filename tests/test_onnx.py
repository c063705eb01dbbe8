"""`benchpy replay` on ONNX files."""

from functools import partial

import numpy as np
import pytest
from support import assert_all_pass, benchpy, listed

from benchpy.errors import InputError
from benchpy.replay.sources import read_workload

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnx.parser")

# As exporters write it: a shape is computed from that of an input.
ENCODER = """
<ir_version: 8, opset_import: ["": 11, "other": 1]>
encoder (float[batch, length, 64] x) => (float[batch, 4, length, 1] y, float z)
<int64[1] ends = {2}, int64[1] starts = {0}, int64[2] heads = {4, 16}> {
    projected = MatMul(x, weights)
    sizes = Shape(projected)
    leading = Slice(sizes, starts, ends)
    wanted = Concat<axis = 0>(leading, heads)
    split = Reshape(projected, wanted)
    query = Transpose<perm = [0, 2, 1, 3]>(split)
    key = Transpose<perm = [0, 2, 3, 1]>(split)
    scores = MatMul(query, key)
    shares = Softmax<axis = 3>(scores)
    curved = Erf(shares)
    y = ReduceMean<axes = [-1]>(curved)
    unknown = other.Fused(y)
    z = Relu(unknown)
}
"""
NODES = {
    'Conv<strides = [2, 2], auto_pad = "SAME_LOWER">(x, w)': (
        "--conv --dir=FWD_I --stag=abx --dtag=abx ic6ih8oc6oh4kh3sh2ph1"
    ),
    "ConvTranspose<strides = [2, 2]>(x, w, v)": (
        "--deconv --dir=FWD_I --bia-dt=f32 --stag=abx --dtag=abx ic6ih8oc6oh17kh3sh2ph0"
    ),
    "MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)": (
        "--pool --dir=FWD_I ic6ih8oh4kh3sh2ph0"
    ),
    "GlobalAveragePool(x)": "--pool --dir=FWD_I --alg=avg_np ic6ih8oh1kh8ph0",
    "BatchNormalization(x, v, v, v, v)": "--bnorm --dir=FWD_I --flags=GCH ic6ih8eps1e-5",
    "InstanceNormalization(x, v, v)": "--gnorm --dir=FWD_I --tag=abx --flags=CH g6ic6ih8eps1e-5",
    "RMSNormalization<epsilon = 0.5>(m, v)": "--lnorm --dir=FWD_I --flags=CM --eps=0.5 5x6",
    "LRN<size = 3>(x)": "--lrn --dir=FWD_I ic6ih8ls3alpha1e-4",
    "Gemm<transA = 1>(m, m, v)": "--matmul --stag=ba --wtag=abx --dtag=abx --bia-dt=f32 6x5:5x6",
    'Resize<mode = "linear">(x, "", twice)': "--resampling --dir=FWD_I --alg=linear ic6ih8oh16",
    "Attention<is_causal = 1>(x, x, x)": (
        "--sdpa --ktag=abdc --mask=causal_top_left 2x6x8x8:2x6x8x8:2x6x8x8"
    ),
    "Clip(m, half)": "--eltwise --dir=FWD_I --alg=clip --alpha=0.5 --beta=3.4e38 5x6",
    "Pow(m, half)": "--eltwise --dir=FWD_I --alg=pow --alpha=1 --beta=0.5 5x6",
    "Add(v, m)": "--binary --stag=abx:abx 5x6:1x6",
    "Less(m, v)": "--binary --ddt=u8 --stag=abx:abx --alg=lt 5x6:1x6",
    "PRelu(m, v)": "--prelu --dir=FWD_I 5x6:1x6",
    "ReduceL2(m, first)": "--reduction --alg=norm_lp_sum --p=2 5x6:1x6",
    "Concat<axis = -1>(m, m)": "--concat 5x6:5x6",
    "Cast<to = 16>(m)": "--reorder --ddt=bf16 5x6",
}


def saved(text, path, **weights):
    model = onnx.parser.parse_model(text)
    for name, shape in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), name))
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    (path.parent / "weights.bin").unlink()
    return str(path)


@pytest.fixture
def encoder(tmp_path):
    return saved(ENCODER, tmp_path / "model", weights=(64, 64))


def test_nodes_are_counted_and_ranked_without_their_weights(encoder):
    assert_all_pass(run := benchpy(f"replay {encoder} --dim=batch=2 --dim=length=50 --top=2"))
    lines = run.out.splitlines()
    assert lines[:4] == [
        "nodes:13 used:7 constant or views:4 unused:2 problems:7",
        "exact:66.7% (6) approximate:11.1% (1) not covered:22.2% (2)",
        "unused:1: other.Fused",
        "unused:1: Relu (a shape is not known before the model runs)",
    ]
    assert "matmul --stag=abx --wtag=abx --dtag=abx 2x4x50x16:2x4x16x50" in run.column("problem")
    slowest = sorted(run.rows, key=lambda row: -float(row["time_min_ms"]))[:2]
    assert [line.split(None, 3)[3] for line in lines[-4:]] == [
        *(r["problem"] for r in slowest),
        "total",
        "nodes without a driver",
    ]
    assert [line.split()[1] for line in lines[-2:]] == ["77.8%", "22.2%"]


@pytest.mark.parametrize("node", NODES)
def test_a_node_becomes_its_problem(node, tmp_path):
    text = f"""
        <ir_version: 10, opset_import: ["": 23]>
        one (float[2, 6, 8, 8] x, float[5, 6] m) => (y)
        <float half = {{0.5}}, int64[1] first = {{0}}, float[4] twice = {{1, 1, 2, 2}}>
        {{ y = {node} }}"""
    model = read_workload(saved(text, tmp_path / "a.onnx", w=(6, 6, 3, 3), v=(6,)))
    assert [each[2:] for each in model.entries] == listed(NODES[node])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--dim=batch=2", "no value for the symbolic size 'length'; add --dim=length=SIZE"),
        ("--dim=batch=2 --dim=lenght=3", "did you mean length?"),
        ("--dim=batch", "expected NAME=SIZE"),
        ("--dim=batch=-1", "not a whole number"),
    ],
)
def test_a_mistake_in_the_sizes_is_named(encoder, words, cause):
    run = benchpy(f"replay {encoder} {words}")
    assert (run.status, cause in run.err) == (2, True), run.err


@pytest.mark.parametrize("length", [0, 2, 100, -30])
def test_a_cut_file_says_how_to_get_a_whole_one(encoder, length, tmp_path):
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "model").read_bytes()[:length])
    with pytest.raises(InputError, match=r"torch\.onnx\.export"):
        read_workload(str(tmp_path / "cut.onnx"), {"batch": 1, "length": 2})


def one_graph(tmp_path, body, inputs="float[5, 6] m", constants="", opset=23, **dims):
    text = f"""<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>
        one ({inputs}) => (y) {constants} {{ {body} }}"""
    return read_workload(saved(text, tmp_path / "a.onnx", w=(6, 6, 3, 3), v=(6,)), dims)


def keys(model):
    return [each[2:] for each in model.entries]


@pytest.mark.full
@pytest.mark.parametrize("has_constants", [False, True])
def test_each_node_test_of_onnx_that_is_called_exact_gives_its_outputs(has_constants):
    import onnx_cases

    exact = [x for x in onnx_cases.cases() if onnx_cases.kind_of(x, has_constants) == "exact"]
    assert len(exact) > 400
    for case in exact:
        try:
            onnx_cases.assert_gives_its_outputs(case, has_constants)
        except AssertionError as error:
            raise AssertionError(case.name) from error


@pytest.mark.parametrize(
    "products",
    [
        "c = Mul(m, b) y = Mul(c, half)",
        "c = Mul(m, half) y = Mul(c, b)",
        "c = Mul(half, b) y = Mul(c, m)",
    ],
)
def test_the_five_nodes_of_a_gelu_are_one_problem(tmp_path, products):
    constants = "<float half = {0.5}, float one = {1}, float root = {1.4142135}>"
    body = f"s = Div(m, root) e = Erf(s) b = Add(e, one) {products}"
    model = one_graph(tmp_path, body, constants=constants)
    assert keys(model) == listed("--eltwise --dir=FWD_I --alg=gelu_erf 5x6")
    assert model.exact.calls == 5 and not model.why_not_strict()
    other = one_graph(tmp_path, body.replace("one", "half"), constants=constants)
    assert (other.exact.calls, len(other.approximate)) == (4, 1)


def test_the_branch_of_an_if_that_runs_is_replayed(tmp_path):
    body = """z = If(flag) <then_branch = a () => (t) { t = Relu(m) },
        else_branch = b () => (t) { s = Exp(m) t = Transpose(s) }> y = Tanh(z)"""
    graph = partial(one_graph, tmp_path, body, "float[5, 6] m, bool flag")
    known, unknown = graph(flag=1), graph()
    assert keys(known) == listed("--eltwise --dir=FWD_I --alg=relu,tanh 5x6")
    assert not known.why_not_strict()
    assert keys(unknown)[-1:] == listed("--eltwise --dir=FWD_I --alg=tanh 6x5")
    assert "else_branch" in next(iter(unknown.approximate))


QUANTIZED = {
    "y = com.microsoft.MatMulNBits<K = 64, N = 8, bits = 4, block_size = 32>(x, b, h, b)": (
        "--matmul --dt=f32:u4:f32 --stag=abx --dtag=abx --attr-scales=wei:6:f32:32x1"
        " --attr-zero-points=wei:6:u4:32x1 --attr-fpmath=strict:true 1x3x64:1x64x8"
    ),
    "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, b, z)": (
        "--reduction --alg=min,max 192:1 --reorder --ddt=u8 --attr-scales=dst:common:0.5"
        " --attr-zero-points=dst:common:2 1x3x64 --matmul --dt=u8:u8:s32 --stag=abx --wtag=abx"
        " --dtag=abx --attr-zero-points=src:common:2 1x3x64:1x64x8"
    ),
    "y = DequantizeLinear(b, h)": "--reorder --sdt=u8 --attr-scales=src:2 64x8",
}


@pytest.mark.parametrize("body", QUANTIZED)
def test_quantized_nodes_become_problems_that_pass(tmp_path, body):
    model = one_graph(tmp_path, body, "float[1, 3, 64] x, uint8[64, 8] b, float[8] h")
    assert keys(model) == listed(QUANTIZED[body])
    assert_all_pass(benchpy(f"replay {tmp_path}/a.onnx --mode=C"))


def test_decoding_attends_to_all_of_its_keys(tmp_path):
    inputs = "float[1, 4, 1, 8] q, float[1, 2, 99, 8] k, int64[1] n"
    body = 'y = Attention<is_causal = 1>(q, k, k, "", "", "", n)'
    model = one_graph(tmp_path, body, inputs, opset=24)
    assert keys(model) == listed("--sdpa --ktag=abdc 1x4x1x8:1x2x8x99:1x2x99x8")
    assert "nonpad_kv_seqlen" in next(iter(model.approximate))


def test_what_a_translation_does_not_read_is_named_and_strict_refuses_it(tmp_path):
    body = "y = Attention<softcap = {}>(x, x, x)"
    one_graph(tmp_path, body.format(0.0), "float[1, 2, 3, 4] x")
    assert benchpy(f"replay {tmp_path}/a.onnx --mode=C --strict").status == 0
    one_graph(tmp_path, body.format(30.0), "float[1, 2, 3, 4] x")
    run = benchpy(f"replay {tmp_path}/a.onnx --mode=C --strict")
    assert run.status == 1 and "approximate:1: Attention: softcap=30.0 is left out" in run.out
    assert run.column("approximate") == ["softcap=30.0 is left out"]
