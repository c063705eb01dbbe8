"""`benchpy replay` on traces of torch.profiler."""

import gzip
import json
import re
import subprocess
import sys
import tracemalloc

import pytest
from support import ROOT, assert_all_pass, benchpy, listed, some_quick

from benchpy.errors import InputError
from benchpy.replay.sources import read_workload

torch = pytest.importorskip("torch")
F, ones = torch.nn.functional, torch.ones
IMAGES, ROWS = ones(2, 6, 9, 9), ones(2, 5, 8)
LAST = IMAGES.contiguous(memory_format=torch.channels_last)
WINDOW = "ic6ih9oh5kh3sh2ph1"

# A function, its input, and problems that its forward and backward passes must include.
OPERATORS = {
    "linear": (
        torch.nn.Linear(8, 3),
        ROWS,
        """--matmul --stag=abx --wtag=ba --dtag=abx --bia-dt=f32 10x8:8x3
        --matmul --stag=ba --wtag=abx --dtag=abx 3x10:10x8 --reduction 10x3:1x3""",
    ),
    "a slice": (
        lambda x: x[0, :, :4] @ ones(4, 7),
        ROWS,
        "--matmul --wtag=abx --dtag=abx --strides=8x1:: 5x4:4x7",
    ),
    "conv": (
        torch.nn.Conv2d(6, 4, (3, 2), 2, 1, (1, 2)),
        LAST,
        """--conv --stag=axb --wtag=abx --dtag=axb --dir=BWD_D
        ic6ih9oc4oh5kh3kw2sh2sw2ph1pw1dh0dw1iw9ow5
        --dir=FWD_D,BWD_W --bia-dt=f32 ic6ih9oc4oh5kh3kw2sh2sw2ph1pw1dh0dw1iw9ow5""",
    ),
    "deconv": (
        torch.nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2, bias=False),
        IMAGES,
        "--deconv --dir=FWD_D,BWD_D,BWD_W --stag=abx --dtag=abx g2ic6ih9oc4oh18kh3sh2ph1",
    ),
    "max": (
        lambda x: F.max_pool2d(x, 3, 2, 1),
        LAST,
        f"--pool --dir=FWD_D,BWD_D --tag=axb {WINDOW}",
    ),
    "average": (
        lambda x: F.avg_pool2d(x, 2, ceil_mode=True, count_include_pad=False),
        IMAGES,
        "--pool --dir=FWD_D,BWD_D --alg=avg_np ic6ih9oh5kh2sh2ph0",
    ),
    "adaptive": (
        lambda x: F.adaptive_avg_pool2d(x, 3),
        IMAGES,
        "--pool --dir=FWD_D,BWD_D --alg=avg_np ic6ih9oh3kh3sh3ph0",
    ),
    "resize": (
        lambda x: F.interpolate(x, (4, 18), mode="bilinear"),
        IMAGES,
        "--resampling --dir=FWD_D,BWD_D --alg=linear ic6ih9iw9oh4ow18",
    ),
    "bnorm": (
        torch.nn.BatchNorm2d(6),
        IMAGES,
        "--bnorm --dir=FWD_D,BWD_DW --flags=CH ic6ih9eps1e-5",
    ),
    "gnorm": (
        torch.nn.GroupNorm(3, 6),
        IMAGES,
        "--gnorm --dir=FWD_D,BWD_DW --tag=abx --flags=CH g3ic6ih9eps1e-5",
    ),
    "lnorm": (
        torch.nn.LayerNorm([5, 8]),
        ROWS,
        "--lnorm --dir=FWD_D,BWD_DW --flags=CH --eps=1e-5 2x40",
    ),
    "rms": (torch.nn.RMSNorm(8, 1e-6), ROWS, "--lnorm --flags=CM --eps=1e-6 2x5x8"),
    "prelu": (torch.nn.PReLU(6), IMAGES, "--prelu --dir=FWD_D,BWD_DW 2x6x9x9:1x6"),
    "softmax": (
        lambda x: x.log_softmax(-2),
        ROWS.bfloat16(),
        "--softmax --dir=FWD_D,BWD_D --sdt=bf16 --ddt=bf16 --alg=LOGSOFTMAX 2x5x8",
    ),
    "attention": (
        lambda x: F.scaled_dot_product_attention(
            x, x[:, :2], x[:, :2], is_causal=True, enable_gqa=True
        ),
        ones(1, 4, 5, 8),
        "--sdpa --dir=FWD_I,BWD_D --ktag=abdc --mask=causal_top_left 1x4x5x8:1x2x8x5:1x2x5x8",
    ),
    "lstm": (torch.nn.LSTM(8, 3), ROWS, "--rnn --alg=VANILLA_LSTM l1t2mb5sic3slc8dhc3"),
    "functions": (
        lambda x: F.leaky_relu(F.silu(x).tanh(), 0.25).clamp(-1, 2),
        ROWS,
        """--eltwise --dir=FWD_D,BWD_D --alg=swish --alpha=1 2x5x8 --alg=relu --alpha=0.25 2x5x8
        --dir=BWD_D --alg=tanh_dst --alpha=0 2x5x8
        --dir=FWD_D --alg=clip --alpha=-1 --beta=2 2x5x8""",
    ),
    "broadcasts": (
        lambda x: torch.add(x * 2, ones(5, 1), alpha=-3) / ones(8).expand(5, 8),
        ROWS,
        """--binary --stag=abx:abx --alg=mul 2x5x8:1x1x1 --alg=div 2x5x8:1x1x8
        --alg=sub --attr-scales=src1:common:3 2x5x8:1x5x1""",
    ),
    "reductions": (
        lambda x: x.mean((0, -1)).sum() + x.norm(dim=1).sum(),
        ROWS,
        "--reduction 5:1 --alg=mean 2x5x8:1x5x1 --alg=norm_lp_sum --p=2 2x5x8:2x1x8",
    ),
    "copies": (
        lambda x: torch.cat([x.mT.contiguous().half(), ones(2, 1, 5).half()], 1),
        ROWS,
        """--reorder --stag=axb 2x8x5 --stag=abx --ddt=f16 2x8x5
        --concat --sdt=f16 --ddt=f16 2x8x5:2x1x5""",
    ),
}


def event(name, start, duration, dims=None, thread=1, category="cpu_op", number=0):
    given = {"External id": number}
    if dims:
        given |= {"Input Dims": dims, "Input type": ["float"] * len(dims)}
    times = {"ts": start, "dur": duration}
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": thread,
        "args": given,
    } | times


PRODUCT = [[4, 8], [8, 2]]
NESTED = [
    event("aten::copy_", 20, 100, [[4, 2], [4, 2]], number=3),
    event("aten::linear", 0, 1000, PRODUCT, number=1),
    event("aten::mm", 10, 700, PRODUCT, number=2),
    event("aten::sort", 1000, 2000, [[9]], number=4),
    event("aten::mm", 500, 1000, PRODUCT, thread=2, number=5),
    event("my step", 0, 5000, category="user_annotation"),
]


def saved(folder, events, encode=str.encode, name="trace.json"):
    (folder / name).write_bytes(encode(json.dumps({"traceEvents": events}, indent=1)))
    return str(folder / name)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_become_their_problems(name, tmp_path):
    function, inputs, expected = OPERATORS[name]
    with torch.profiler.profile(record_shapes=True) as profile:
        result = function(inputs.clone().requires_grad_())
        result = result[0] if isinstance(result, tuple) else result
        result.backward(torch.ones_like(result))
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    found = {each[2:] for each in read_workload(str(tmp_path / "trace.json")).entries}
    assert set(listed(expected)) - found == set(), found


@pytest.mark.parametrize("model", some_quick(["bert", "llama", "resnet"], 3))
def test_models_are_covered_and_their_problems_pass(model, tmp_path):
    command = [sys.executable, ROOT / "examples" / "traces.py", model]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=300)
    for step, least in (("inference", 90), ("training", 80)):
        assert_all_pass(run := benchpy(f"replay {model}_{step}.json --mode=C", cwd=tmp_path))
        assert float(re.match(r"covered:([\d.]+)%", run.out)[1]) >= least


def test_nested_operators_count_once(tmp_path):
    assert list(read_workload(saved(tmp_path, NESTED)).account()) == [
        "covered:42.5% of the 4 ms in operators, problems:1; the trace spans 3 ms",
        "not covered:50.0% (2 ms, calls:1): aten::sort",
        "not covered:7.5% (0.3 ms, calls:1): aten::linear",
    ]


def test_on_a_gpu_an_operators_time_is_that_of_its_kernels(tmp_path):
    launched = {2: 30, 3: 10, 4: 50, 99: 10}
    kernels = [event("k", 9000, us, category="kernel", number=n) for n, us in launched.items()]
    assert list(read_workload(saved(tmp_path, NESTED + kernels)).account()) == [
        "covered:40.0% of the 0.1 ms on the GPU, problems:1; the trace spans 3 ms",
        "not covered:50.0% (0.05 ms, calls:1): aten::sort",
        "not covered:10.0% (0.01 ms, calls:1): kernels launched outside any operator",
    ]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_a_trace_may_be_compressed_or_saved_again(encode, tmp_path):
    clean, other = saved(tmp_path, NESTED), saved(tmp_path, NESTED, encode, "other")
    assert read_workload(other) == read_workload(clean)


@pytest.mark.parametrize(
    ("events", "encode", "cause"),
    [
        ([event("aten::mm", 0, 5)], str.encode, "has no shapes; .*record_shapes=True"),
        ([], str.encode, "has no operators.*export_chrome_trace"),
        (NESTED, lambda text: text[:-90].encode(), "cut short.*export_chrome_trace"),
        (NESTED, lambda text: gzip.compress(text.encode())[:-20], "damaged or cut short"),
        (NESTED, lambda text: text.encode("utf-16"), "UTF-16.*export_chrome_trace"),
        (NESTED, lambda text: b'{"weights": [1, 2]}', "no exec line.*export_chrome_trace"),
        ([7], str.encode, "not one of torch.profiler"),
        (NESTED[3:4], str.encode, "most of its time is in aten::sort"),
        ([event("aten::mm", 0, 5, [["a"], None])], str.encode, "not the usual ones"),
    ],
)
def test_a_bad_trace_says_how_to_make_a_good_one(events, encode, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_workload(saved(tmp_path, events, encode))


def test_a_trace_past_the_limit_is_refused_unread(tmp_path):
    with open(path := saved(tmp_path, NESTED), "ab") as file:  # noqa: PTH123
        file.truncate(5 << 30)
    with pytest.raises(InputError, match="limit of 4 GiB"):
        read_workload(path)


def test_a_long_trace_takes_less_memory_than_its_size(tmp_path):
    path = saved(tmp_path, [event("aten::mm", 9 * n, 5, PRODUCT, number=n) for n in range(30_000)])
    tracemalloc.start()
    (entry,) = read_workload(path).entries.values()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert entry.calls == 30_000 and peak < (tmp_path / "trace.json").stat().st_size / 2
