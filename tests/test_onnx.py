"""`benchpy replay` on ONNX files."""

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
        "nodes:13 used:6 constant or views:4 unused:3 problems:6",
        "unused:1: Erf",
        "unused:1: other.Fused",
        "unused:1: Relu (a shape is not known before the model runs)",
    ]
    assert "matmul --stag=abx --wtag=abx --dtag=abx 2x4x50x16:2x4x16x50" in run.column("problem")
    slowest = sorted(run.rows, key=lambda row: -float(row["time_min_ms"]))[:2]
    assert [line.split(None, 3)[3] for line in lines[-3:]] == [
        *(r["problem"] for r in slowest),
        "total",
    ]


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
