"""`benchpy replay` on traces of torch.profiler."""

import gzip
import json
import re
import subprocess
import sys
import tracemalloc
from functools import partial

import pytest
from support import ROOT, assert_all_pass, benchpy, listed

from benchpy.devices.machine import last_cache_bytes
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
    trace = read_workload(str(tmp_path / "trace.json"))
    assert [each for each in trace.approximate if "is left out" in each] == []
    found = {each[2:] for each in trace.entries}
    assert set(listed(expected)) - found == set(), found


DRIVERS = {
    "bert": {"matmul", "lnorm", "binary"},
    "llama": {"matmul", "lnorm", "sdpa", "eltwise", "binary", "concat"},
    "resnet": {"conv", "bnorm", "pool", "eltwise", "binary", "matmul"},
}


@pytest.mark.full
@pytest.mark.parametrize("model", DRIVERS)
def test_models_are_covered_and_their_problems_pass(model, tmp_path):
    command = [sys.executable, ROOT / "examples" / "traces.py", model]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=300)
    for step in ("inference", "training"):
        assert_all_pass(benchpy(f"replay {model}_{step}.json --mode=C", cwd=tmp_path))
        trace = read_workload(str(tmp_path / f"{model}_{step}.json"))
        # An operator that has a rule and yet no problem has the reason after its name.
        refused = [each for each in trace.unused if " (" in each and "int64" not in each]
        assert set(refused) <= {"aten::pow (its exponent is a tensor)"}
        assert [each for each in trace.approximate if "is left out" in each] == []
        assert {each.problem.driver for each in trace.entries.values()} >= DRIVERS[model]


def test_nested_operators_count_once(tmp_path):
    assert list(read_workload(saved(tmp_path, NESTED)).account()) == [
        "covered:42.5% of the 4 ms in operators, problems:1; the trace spans 3 ms",
        "exact:42.5% (2) approximate:0.0% (0) not covered:57.5% (2)",
        "not covered:50.0% (2 ms, calls:1): aten::sort",
        "not covered:7.5% (0.3 ms, calls:1): aten::linear",
    ]


def test_on_a_gpu_an_operators_time_is_that_of_its_kernels(tmp_path):
    launched = {2: 30, 3: 10, 4: 50, 99: 10}
    kernels = [event("k", 9000, us, category="kernel", number=n) for n, us in launched.items()]
    assert list(read_workload(saved(tmp_path, NESTED + kernels)).account()) == [
        "covered:40.0% of the 0.1 ms on the GPU, problems:1; the trace spans 3 ms",
        "exact:40.0% (2) approximate:0.0% (0) not covered:60.0% (2)",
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


def recorded(function, tmp_path):
    with torch.profiler.profile(record_shapes=True) as profile:
        function()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    return read_workload(str(tmp_path / "trace.json"))


HEADS = ones(1, 2, 5, 8)
# A call, and the problem that is exactly it.
EXACT = {
    "--matmul --stag=abx --wtag=ba --dtag=abx"
    " --attr-post-ops=linear:-1.5+add:f32:2+linear:2 5x8:8x5": lambda: torch.addmm(
        ones(5), ROWS[0], ROWS[0].T, alpha=-3, beta=2
    ),
    "--rnn --alg=VANILLA_LSTM --with-projection=true t2mb5sic3slc8dhc6dic3": partial(
        torch.nn.LSTM(8, 6, proj_size=3), ROWS
    ),
    "--reduction --sdt=bf16 2x5x8:2x1x8": partial(ROWS.bfloat16().sum, 1, dtype=torch.float32),
    "--eltwise --alg=elu --alpha=1.6732632423543772"
    " --attr-post-ops=linear:1.0507009873554805 2x5x8": partial(F.selu, ROWS),
    "--eltwise --alg=clip --alpha=2 --beta=3.4e38 2x5x8": partial(F.threshold, ROWS, 2, 2),
    "--binary --stag=abx:abx --attr-post-ops=add:f32:4 --alg=mul 2x5x8:2x5x8": partial(
        torch.addcmul, ones(8), ROWS, ROWS
    ),
    "--binary --sdt=s32:s32 --stag=abx:abx --alg=div 8:8": partial(torch.div, *[ones(8).int()] * 2),
    "--binary --stag=abx:abx 2x5x8:1x1x8": partial(torch.add, ones(8), ROWS),
    "--binary --ddt=u8 --stag=abx:abx --alg=gt 2x5x8:1x1x8": partial(torch.lt, ones(8), ROWS),
    "--matmul --stag=abx --wtag=abx --dtag=abx 5x8:8x3": partial(
        torch.mm, ROWS[0], ones(8, 3), out=ones(5, 3)
    ),
}
# A call, and a word of the note that it gets.
APPROXIMATE = {
    "rounding_mode": partial(torch.div, ROWS, ROWS, rounding_mode="floor"),
    "below the threshold": partial(F.threshold, ROWS, 0, 5),
    "divisor_override": partial(F.avg_pool2d, IMAGES, 3, divisor_override=2),
    "decimals": partial(torch.round, ROWS, decimals=2),
    "the scale": partial(F.scaled_dot_product_attention, HEADS, HEADS, HEADS, scale=1.0),
    "positions": partial(F.interpolate, IMAGES, 20, mode="bilinear", align_corners=True),
    "product is broadcast": partial(torch.addcmul, ROWS, ones(8), ones(8)),
}


@pytest.mark.parametrize("words", EXACT)
def test_an_argument_that_a_driver_can_express_is_translated(words, tmp_path):
    trace = recorded(EXACT[words], tmp_path)
    assert ([each[2:] for each in trace.entries], trace.approximate) == (listed(words), {})


@pytest.mark.parametrize("word", APPROXIMATE)
def test_any_other_argument_gets_a_note(word, tmp_path):
    (reason,) = recorded(APPROXIMATE[word], tmp_path).approximate
    assert word in reason


def test_an_argument_that_a_later_pytorch_adds_gets_a_note(tmp_path):
    call = event("aten::relu", 0, 5, [[4], []])
    call["args"] |= {"Input type": ["float", "Scalar"], "Concrete Inputs": ["", "7"]}
    assert list(read_workload(saved(tmp_path, [call])).approximate) == [
        "aten::relu: its argument 1 (7) is left out"
    ]


@pytest.mark.filterwarnings("ignore")
def test_a_dynamic_int8_layer_gets_its_width_from_its_result(tmp_path):
    layers = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(8, 3)))
    *_, product = recorded(partial(layers, ROWS), tmp_path).entries
    assert product.startswith("--matmul --dt=u8:s8:f32 ") and product.endswith(" 10x8:8x3")
    assert_all_pass(benchpy(f"replay {tmp_path}/trace.json --mode=C"))


@pytest.mark.parametrize("launching_thread", [1, 77])
def test_in_an_older_gpu_trace_a_kernel_has_the_id_of_its_launch(tmp_path, launching_thread):
    events = [each for each in NESTED if each["tid"] == 1]
    # The start of each launch, its id, and the kernel's time. The ids are also other operators'.
    for start, number, time in ((500, 4, 30), (1500, 2, 60), (4000, 1, 10)):
        launch = event("cudaLaunchKernel", start, 5, None, launching_thread, "cuda_runtime", number)
        kernel = event("k", 9000, time, category="Kernel", number=number)
        for each in (launch, kernel):
            each["args"]["correlation"] = number
        events += [launch, kernel]
    first, _, sort, outside = read_workload(saved(tmp_path, events)).account()
    assert first.startswith("covered:30.0% ") and sort.startswith("not covered:60.0% ")
    assert outside.startswith("not covered:10.0% ") and "outside any operator" in outside


def test_sizes_may_be_written_as_floats(tmp_path):
    call = event("aten::mm", 0, 5, [[4.0, 8.0], [8.0, 2.0]])
    assert next(iter(read_workload(saved(tmp_path, [call])).entries)).endswith(" 4x8:8x2")


@pytest.mark.parametrize(
    ("layers", "steps", "options", "state"),
    [(8, 1, "", "cold"), (1, 8, "", "warm"), (8, 1, "--cold-cache=none", "as given")],
)
def test_weights_are_cold_if_a_step_reads_more_than_the_cache_holds(
    tmp_path, layers, steps, options, state
):
    """Each layer's weights fill a quarter of the cache."""
    columns = last_cache_bytes() // 4 // 4 // 1024
    attention = [[1, 4, 1, 8], [1, 4, 64, 8], [1, 4, 64, 8]]
    layer = [
        ("aten::mm", [[1, 1024], [1024, columns]]),
        ("aten::_scaled_dot_product_flash_attention_for_cpu", attention),
        ("aten::relu", [[1, columns]]),
    ]
    calls = [("aten::embedding", [[99, 8], [1]]), *layer * layers] * steps
    path = saved(tmp_path, [event(name, 9 * n, 5, dims) for n, (name, dims) in enumerate(calls)])
    run = benchpy(f"replay {path} --emit={tmp_path}/emitted {options}")
    (said,) = (line for line in run.out.splitlines() if line.startswith("caches: "))
    assert state in said and f"# {said}\n" in (tmp_path / "emitted").read_text()
    cold = [re.findall("--cold-cache=(\\w+)", each) for each in listed([tmp_path / "emitted"])]
    assert cold == ([["wei"], ["all"], []] if state == "cold" else [[]] * 3)
    assert benchpy(f"replay {path} --mode=L {options}").column("problem") == listed(
        [tmp_path / "emitted"]
    )


def test_each_kind_of_operator_has_its_time_in_the_terminal_and_on_the_page(tmp_path):
    calls = [*NESTED, event("aten::mm", 4000, 1000, [[2, 2], [2, 2]])]
    run = benchpy(f"replay {saved(tmp_path, calls)} --json=a.jsonl --mode=S", cwd=tmp_path)
    total = sum(float(row["time_min_ms"]) * int(row["calls"]) for row in run.rows)
    (kind,) = (line.split() for line in run.out.splitlines() if line.endswith("  matmul"))
    assert kind[:3] == ["3", "2.7000", "54.0%"] and float(kind[3]) == pytest.approx(total, abs=1e-4)
    benchpy("report a.jsonl --html=a.html", report=False, cwd=tmp_path)
    row = re.search("(?s)<tr><td>matmul</td>.*?</tr>", (tmp_path / "a.html").read_text())[0]
    *recorded_cells, replayed = re.findall('"number">([^<]*)<', row)
    assert recorded_cells == ["3", "54.0%", "2.700"]
    assert float(replayed) == pytest.approx(total, rel=1e-3)
