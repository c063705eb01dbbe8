"""`@benchpy.kernel`: binding, results, what is skipped, mistakes, timing and fuzzing."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
from in_process import verdict_of
from support import EDGES, assert_all_pass, benchpy, problems

from benchpy import InputError, backends, kernel
from benchpy.backends.plain import parameters
from benchpy.backends.plain.declaration import Declaration
from benchpy.drivers import base
from benchpy.grammar.options import option
from benchpy.grammar.values import real

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
HEAD = "import functools, time, numpy as np, benchpy\n"
RELU = "def eltwise(src): return np.maximum(src, src.dtype.type(0))"
IP = """
def ip(src, weights, bias=None):
    dst = src.astype(float) @ weights.astype(float).T
    return (dst if bias is None else dst + bias).astype(src.dtype)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "path_hooks", [*sys.path_hooks])
    return lambda text: (tmp_path / "mine.py").write_text(HEAD + dedent(text).strip("\n"))


@pytest.fixture
def outcomes(write):
    """Each case's reason, or its status if it has none."""

    def run(text, cases):
        write(text)
        backend = backends.load("mine.py", "")
        found = problems(cases) if isinstance(cases, str) else cases
        verdicts = [verdict_of(each, backend) for each in found]
        return [f"{each.status} {each.reason}".strip() for each in verdicts]

    return run


def test_a_declared_function_can_still_be_called():
    @kernel(dt="f32")
    def eltwise(src):
        """Doubles."""
        return 2 * src

    assert (eltwise(3), eltwise.__name__, eltwise.__doc__) == (6, "eltwise", "Doubles.")


def test_the_decorator_imports_neither_numpy_nor_torch():
    code = "import sys, benchpy; benchpy.kernel; assert not {'numpy', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"@benchpy.kernel\n{RELU}", "--eltwise --dir=FWD_D,FWD_I --tag=abx,nchw --mb=3 2x3x4x5"),
        (
            f"@benchpy.kernel()\n{RELU}",
            "--eltwise --attr-fpmath=bf16 --attr-acc-mode=relaxed --attr-deterministic=true "
            "--attr-scratchpad=user 2x9",
        ),
        (
            f"@benchpy.kernel(dt=['f32', 'bf16'], tag='abx,axb', inplace=(True, False))\n{RELU}",
            "--eltwise --dt=f32,bf16 --tag=abx,nhwc --inplace=true,false 2x3x4x5",
        ),
        (
            f"@benchpy.kernel(dt='f32,bf16'){IP}",
            "--ip --dir=FWD_B,FWD_D,FWD_I --dt=f32,bf16 --bia-dt=undef,f32 --stag=any,abx ic9oc5",
        ),
        (
            """
            @benchpy.kernel(alg="linear")
            def eltwise(dst, /, src, *, alpha, problem, beta=7, block=64):
                assert (block, problem.driver) == (64, "eltwise")
                np.add(alpha * src, beta, out=dst)
                return "ignored"
            """,
            "--eltwise --alg=linear --alpha=2 --beta=0,1 3x9",
        ),
        (
            """
            @benchpy.kernel(inplace=True)
            def eltwise(src):
                np.maximum(src, 0, out=src)
            """,
            "--eltwise --inplace=true 3x9",
        ),
        (
            """
            def leaky(src, alpha):
                return np.where(src > 0, src, alpha * src)
            eltwise = benchpy.kernel(functools.partial(leaky, alpha=0.5), alpha=0.5)
            """,
            "--eltwise --alpha=0.5 3x9",
        ),
        (
            """
            @benchpy.kernel
            def concat(*src, axis):
                return np.concatenate(src, axis)
            @benchpy.kernel
            def sum(*src, scales):
                terms = [k * x.astype(float) for k, x in zip(scales, src, strict=True)]
                return np.sum(terms, axis=0).astype("f")
            """,
            "--concat --axis=0 2x3:4x3 1x3:2x3:3x3 --sum --sdt=f32:f32:f32 --scales=2,1:2:3 4x5",
        ),
        (
            """
            @benchpy.kernel(attr_post_ops="sum,add:f32:per_oc")
            def eltwise(src, dst, attr_post_ops, **rest):
                dst[...] = np.maximum(src, 0) + rest["post_op_0"]
            """,
            "--eltwise --attr-post-ops=add:f32:per_oc 3x9",
        ),
        (
            """
            @benchpy.kernel(stag="axb", dtag="axb", dir="FWD_D")
            def conv(src, weights):
                assert src.strides[1] == 4 and weights.flags.c_contiguous
                return np.einsum("nchw,oc->nohw", src, weights[:, :, 0, 0])
            """,
            "--conv --dir=FWD_D --stag=any,axb --alg=direct,auto ic3ih4oc5kh1",
        ),
        (
            f"""
@benchpy.kernel
{RELU}
@benchpy.kernel(dir="BWD_D")
def eltwise(src, diff_dst): return np.where(src > 0, diff_dst, 0)
@benchpy.kernel(dir="BWD_D", alg="linear")
def eltwise(diff_dst, alpha): return alpha * diff_dst
            """,
            "--eltwise --dir=FWD_D,BWD_D 3x9 --dir=BWD_D --alg=linear --alpha=2 3x9",
        ),
    ],
)
def test_right_kernels_pass(outcomes, text, words):
    assert set(outcomes(text, words)) == {"PASSED"}


@pytest.mark.parametrize(
    ("parameters", "result"),
    [
        ("", "dst, mean, variance"),
        ("", "[dst, mean, variance]"),
        ("", "dict(variance=variance, dst=dst, mean=mean)"),
        (", mean", "dst, variance"),
    ],
)
def test_several_outputs(outcomes, parameters, result):
    text = f"""
        @benchpy.kernel
        def bnorm(src, problem{parameters}):
            x = src.astype(float)
            if "mean" not in locals():
                mean = np.empty(src.shape[1], "f")
            mean[...], variance = x.mean((0, 2)), x.var((0, 2)).astype("f")
            dst = (x - x.mean((0, 2))[:, None]) / np.sqrt(x.var((0, 2))[:, None] + problem.eps)
            dst = dst.astype("f")
            return {result}
    """
    assert outcomes(text, "--bnorm --dir=FWD_D,FWD_I mb4ic3iw5") == [
        "PASSED",
        "SKIPPED the kernel supports only --dir=FWD_D",
    ]


@pytest.mark.parametrize(
    ("text", "words", "reason"),
    [
        (f"@benchpy.kernel\n{RELU}", "--eltwise --dt=bf16 3x9", "supports only --dt=f32"),
        (f"@benchpy.kernel\n{RELU}", "--eltwise --alpha=0.5 3x9", "supports only --alpha=0"),
        (f"@benchpy.kernel\n{RELU}", "--eltwise --dir=BWD_D 3x9", "only --dir=FWD_D"),
        (f"@benchpy.kernel\n{RELU}", "--eltwise --tag=axb 3x9x2", "only --tag=abx"),
        (f"@benchpy.kernel\n{RELU}", "--eltwise --inplace=true 3x9", "only --inplace=false"),
        (
            f"@benchpy.kernel\n{RELU}",
            "--eltwise --attr-post-ops=abs 3x9",
            "not support --attr-post",
        ),
        (f"@benchpy.kernel(dir='FWD_I')\n{RELU}", "--eltwise 3x9", "only --dir=FWD_I"),
        (f"@benchpy.kernel(tag='aBx8b')\n{RELU}", "--eltwise --tag=aBx8b 3x9", "blocked layout"),
        (f"@benchpy.kernel(where=lambda p: p.shape.size > 99)\n{RELU}", "--eltwise 3x9", "where="),
        (f"@benchpy.kernel(dt='f32,bf16'){IP}", "--ip --dt=bf16:bf16:f32 ic9oc5", "only --dt="),
        ("@benchpy.kernel\ndef ip(src, weights): ...", "--ip ic9oc5", "does not take bias"),
        (
            "@benchpy.kernel\ndef ip(src, weights, bias): ...",
            "--ip --dir=FWD_D ic9oc5",
            "needs bias",
        ),
        (f"@benchpy.kernel(attr_post_ops='sum'){IP}", "--ip --attr-post-ops=sum ic9oc5", "adds to"),
        (
            "@benchpy.kernel(dt='f32,bf16')\ndef softmax(src): ...",
            "--softmax --sdt=bf16 --ddt=f32 3x9",
            "only --ddt=bf16",
        ),
        ("@benchpy.kernel\ndef relu(src): ...", "--eltwise 3x9", "no function eltwise, only relu"),
    ],
)
def test_other_cases_are_skipped_with_the_reason(outcomes, text, words, reason):
    (found,) = outcomes(text, words)
    assert found.startswith("SKIPPED") and reason in found


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("None", "returned nothing; return dst"),
        ("dst.astype(float)", "dst as float64, not float32"),
        ("dst.T", "shape (9, 3), not (3, 9)"),
        ("dst, dst", "2 values for dst"),
        ("{'out': dst}", "no dst: its dict has out"),
        ("type('Lazy', (), {'__array__': lambda self, **_: dst})()", "dst as Lazy"),
        ("-dst", ""),
    ],
)
def test_a_wrong_result_fails(outcomes, result, reason):
    text = f"@benchpy.kernel\ndef eltwise(src):\n dst = np.maximum(src, 0)\n return {result}"
    (found,) = outcomes(text, "--eltwise 3x9")
    assert found.startswith("FAILED") and reason in found


@pytest.mark.parametrize(
    ("decorator", "parameters", "message"),
    [
        ("(alfa=1)", "src", "--eltwise has no option alfa; did you mean alpha?"),
        ("(alg='gelu')", "src", "alg: 'gelu' is not one of"),
        ("(dt=np.float32)", "src", "dt takes values as they are typed"),
        ("(arrays='jax')", "src", "arrays is 'numpy' or 'torch'"),
        ("(where=True)", "src", "where takes a function"),
        ("(attr_fpmath='bf16')", "src", "a kernel cannot choose this"),
        ("(mb=1)", "src", "part of the shape"),
        ("", "src, mb", "part of the shape"),
        ("", "scr", "scr is no tensor or option of --eltwise; did you mean src?"),
        ("", "x", "its tensors are "),
        ("", "*args, **kwargs", "functools.wraps"),
    ],
)
def test_a_mistake_is_named_with_its_line(write, decorator, parameters, message):
    write(f"pass\n@benchpy.kernel{decorator}\ndef eltwise({parameters}): ...")
    with pytest.raises(InputError, match=f"^mine.py:3: eltwise: .*{re.escape(message)}"):
        backends.load("mine.py", "")


def test_a_mistake_is_exit_2(write):
    write("@benchpy.kernel\ndef conv(src, weights, padding): ...")
    run = benchpy("--backend=mine.py --eltwise 3x9")
    assert (run.status, run.out) == (2, "")
    assert "mine.py:2: conv: " in run.err and "read problem.padding" in run.err


def test_the_decorator_must_be_on_top(write):
    on_top = "def on_top(f): return functools.wraps(f)(lambda *a: f(*a))"
    write(f"{on_top}\n@on_top\n@benchpy.kernel\n{RELU}")
    with pytest.raises(InputError, match=r"mine\.py:4: .*top decorator"):
        backends.load("mine.py", "")


def test_every_tensor_of_every_driver_is_a_known_parameter():
    names = {}
    for problem in problems(f"{EDGES} --rnn --prop=BWD_DW --alg=LBR_AUGRU sic4"):
        names.setdefault(type(problem), set()).update(problem.tensors())
    for driver, tensors in names.items():
        parameters.require_known(driver, Declaration({}, sorted(tensors), [], "", False))


@pytest.mark.parametrize("inplace", ["false", "true"])
def test_an_undeclared_function_that_only_returns_is_told_what_to_do(outcomes, inplace):
    words = f"--eltwise --inplace={inplace} 3x9"
    (found,) = outcomes("def eltwise(problem, t): return np.maximum(t['src'], 0)", words)
    assert found.startswith("FAILED it returned a value") and "@benchpy.kernel" in found
    writes = "eltwise = lambda problem, t: np.maximum(t['src'], 0, out=t['dst'])"
    assert outcomes(writes, words) == ["PASSED"]
    assert outcomes(writes.replace("maximum", "minimum"), words) == ["FAILED"]


class Pick(base.Problem):
    """Stands for a user's op: it is in no list of drivers, and has indices and a scalar."""

    driver = "pick"
    shape: base.Dimensions
    gain: float = option(real(), 1.0, "")

    read_shape = base.Dimensions.read

    @classmethod
    def sample(cls, choices):
        return base.Sample({}, "3")

    def own_tensors(self):
        return {
            "x": base.TensorSpec(base.Role.INPUT, self.shape.dims, "s32"),
            "k": base.TensorSpec(base.Role.INPUT, (), "f32"),
            "scaled": base.TensorSpec(base.Role.OUTPUT, (), "f32"),
            "dst": base.TensorSpec(base.Role.OUTPUT, self.shape.dims, "s32"),
        }

    def ops(self):
        return 1

    def expect(self, inputs, exact):
        yield base.Expectation("scaled", np.asarray(inputs["k"] * self.gain, float), 0)
        yield base.Expectation("dst", inputs["x"].astype(float), 0)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("(gain=2)\ndef pick(x, k): return 2 * k, x.copy()", "PASSED"),
        ("\ndef pick(x, k, gain): return gain * float(k), x", "PASSED"),
        ("\ndef pick(x, k, gain, scaled): scaled[...] = gain * k; return x", "PASSED"),
        ("\ndef pick(x, k): ...", "SKIPPED the kernel supports only --gain=1"),
        ("(gian=2)\ndef pick(x, k): ...", "FAILED mine.py:2: pick: --pick has no option gian"),
        ("\ndef pick(x, y): ...", "FAILED mine.py:2: pick: the parameter y is no tensor"),
    ],
)
def test_a_kernel_of_an_op_is_resolved_at_its_first_problem(outcomes, text, outcome):
    (found,) = outcomes(f"@benchpy.kernel{text}", [Pick(shape=base.Dimensions((5,)), gain=2.0)])
    assert found.startswith(outcome)


def test_a_view_is_copied_in_the_timed_call_and_a_stored_result_is_caught(write):
    write("""
        @benchpy.kernel
        def reorder(src, dtag):
            return src
        stored = {}
        @benchpy.kernel
        def eltwise(src):
            if (key := src.tobytes()) not in stored:
                time.sleep(0.003)
                stored[key] = np.maximum(src, 0)
            return stored[key]
    """)
    run = benchpy(
        "--backend=mine.py --max-ms-per-prb=20 --reorder --dtag=axb 8x64x999 --eltwise 9x9"
    )
    assert_all_pass(run)
    copy, stored = map(float, run.column("time_min_ms"))
    assert copy > 0.02 and stored > 3


def test_a_net_passes_returned_results_on(write):
    write(f"@benchpy.kernel\n{RELU}\n@benchpy.kernel{IP}")
    Path("layers").write_text("--ip mb2ic9oc5 --eltwise 2x5 --ip mb2ic5oc3")
    run = benchpy("net layers --dir=FWD_I --backend=mine.py --max-ms-per-prb=20")
    assert (run.status, set(run.column("status"))) == (0, {"PASSED"}), run.out + run.err


def test_fuzz_draws_what_is_declared(write):
    write("""
        @benchpy.kernel(dt="f32,bf16", alg="abs", where=lambda problem: problem.shape.size > 4)
        def eltwise(src, tag):
            return abs(src)
        @benchpy.kernel(dt="f16")
        def softmax(src, axis):
            e = np.exp(src.astype(float) - src.max(axis, keepdims=True))
            return (e / e.sum(axis, keepdims=True)).astype(src.dtype)
    """)
    run = benchpy("fuzz --backend=mine.py --strict --cases=30 --eltwise")
    assert_all_pass(run)
    assert len(run.rows) == 30 and all(w in run.out for w in ("--dt=bf16", "--tag=axb", "FWD_I"))
    run = benchpy("fuzz --backend=mine.py --strict --cases=10 --softmax")
    assert (run.status, run.out.count("--sdt=f16 --ddt=f16"), "passed over" in run.out) == (
        0,
        10,
        0,
    )
    run = benchpy("fuzz --backend=mine.py --softmax --dt=bf16")
    assert run.status and "supports only --sdt=f16" in run.out


TORCH = """
import torch
@benchpy.kernel(arrays="torch", dt="f32,bf16", alg="gelu_erf")
def eltwise(src):
    return torch.nn.functional.gelu(src.double()).to(src.dtype)
@benchpy.kernel(arrays="torch", dt="f32,bf16", inplace="true,false")
def eltwise(src, dst):
    torch.clamp(src, min=0, out=dst)
class Softmax(torch.nn.Module):
    def forward(self, src, axis):
        return src.softmax(axis)
softmax = benchpy.kernel(Softmax(), arrays="torch")
@benchpy.kernel(arrays="torch")
def reorder(src, dtag):
    return src
"""
TORCH_CASES = """--max-ms-per-prb=10 --eltwise --dt=f32,bf16 --alg=relu,gelu_erf 3x99 --alg=relu
    --inplace=true 3x99 --softmax 3x9 --reorder --dtag=axb 2x3x4"""


@needs_torch
def test_torch_tensors(write):
    write(TORCH)
    assert_all_pass(benchpy(f"--backend=mine.py {TORCH_CASES}"))


@needs_torch
def test_torch_tensors_on_a_pretended_gpu(write):
    from test_torch import PRETEND_GPU

    write(PRETEND_GPU + TORCH + f"@benchpy.kernel{IP}")
    run = benchpy(f"--backend=mine.py --engine=gpu {TORCH_CASES} --ip ic3oc3")
    assert run.column("status") == ["PASSED"] * 8 + ["SKIPPED"]
    assert set(run.column("time_min_ms")[:8]) == {"250"}
