"""`@benchpy.op`: an op of the user's own is a driver like any other."""

import re
import shutil

import numpy as np
import pytest
from support import ROOT, assert_all_pass
from support import benchpy as command

import benchpy

KERNELS = """
import ctypes
import numpy as np
import benchpy

@benchpy.kernel(dt="f32,bf16")
def add_rmsnorm(x, residual, weight, eps, problem):
    h = x.astype(np.float32) + residual.astype(np.float32)
    squares = np.mean(h * h, axis=-1, keepdims=True)
    y = h * (squares + np.float32(eps)) ** np.float32(-0.5) * weight.astype(np.float32)
    {}
    return y.astype(x.dtype)
"""
# Only numpy, so that these tests start quickly.
OPS = """
import numpy as np
import benchpy

@benchpy.op(x="B,D", residual="B,D", weight="D", eps=1e-6)
def add_rmsnorm(x, residual, weight, eps):
    h = x + residual
    return h / np.sqrt(np.mean(h * h, axis=-1, keepdims=True) + eps) * weight

@benchpy.op(a="M,K", b="K,2*N", scale="", top_k=1, flip=False, where=lambda K: K > 1)
def product(a, b, scale, top_k, flip):
    y = a @ b * scale
    total = (-y if flip else y).sum()
    return {"best": np.sort(y)[:, -top_k:], "index": y.argmax(-1), "total": total}

@benchpy.op(table="V,D", ids=benchpy.Input("Tokens", dtype="s32", low=0, high="V"), ops=lambda D: D)
def lookup(table, ids):
    return table[ids]
"""
OTHERS = """
import numpy as np
import benchpy

@benchpy.kernel
def product(a, b, scale, top_k, flip):
    y = (a * scale) @ b
    total = np.asarray(-y.sum() if flip else y.sum())
    return np.sort(y)[:, -top_k:].copy(), y.argmax(-1).astype(np.int32), total

@benchpy.kernel
def lookup(table, ids, dst):
    assert ids.dtype == np.int32 and 0 <= ids.min() and ids.max() < len(table)
    np.take(table, ids, 0, dst)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "ops.py").write_text(OPS)
    (tmp_path / "others.py").write_text(OTHERS)

    def with_kernel(words, bug="pass", **options):
        (tmp_path / "mine.py").write_text(KERNELS.format(bug))
        return command(words, cwd=tmp_path, **options)

    return with_kernel


MINE = "--ops=ops.py --backend=mine.py --add_rmsnorm"


def test_an_op_is_checked_timed_and_reported(run):
    found = run(f"{MINE} --dt=f32,bf16 --eps=1e-5 b64d4096 D33B7_nsmall")
    assert_all_pass(found)
    assert found.column("problem")[3] == "add_rmsnorm --dt=bf16 --eps=1e-05 b7d33_nsmall"
    assert [found.rows[0][each] for each in ("driver", "dir", "dt", "bytes")] == [
        *("add_rmsnorm", "FWD_D", "f32", str(4 * (3 * 64 + 1) * 4096))
    ]
    # An addition, a square, a sum, a division and a product for each element, and three per row.
    assert int(found.rows[0]["ops"]) == 5 * 64 * 4096 + 3 * 64
    assert all(found.column("gflops"))
    assert_all_pass(run(found.rows[3]["repro"].removeprefix("benchpy ")))


def test_it_takes_every_fill_and_batch_files_that_name_the_ops(run, tmp_path):
    (tmp_path / "batch").write_bytes(b"\xef\xbb\xbf--ops=ops.py\r\n--add_rmsnorm\r\nb3d70\r\n")
    assert_all_pass(run("--backend=mine.py --fill=all batch --add_rmsnorm b1d1"))
    assert_all_pass(run("--backend=mine.py --add_rmsnorm b2d3 --ops=ops.py"))


def test_several_results_options_scalars_and_indices(run):
    words = (
        "--product --top_k=2 --flip=true,false m3n4k5 --top-k=1 n1m1k2nname --lookup v9d4tokens30"
    )
    found = run(f"--ops=ops.py --backend=others.py --fill=default,extreme {words}")
    assert_all_pass(found)
    assert found.column("name")[2] == "name"
    assert found.column("ops")[-1] == "4"


def test_a_failure_names_the_axes_and_a_dump_holds_the_bounds(run, tmp_path):
    found = run(f"{MINE} --dump=dumps b9d20", "y[2:5, -1] *= 1.5")
    assert re.search("3 of 180 elements are far off: .*2 to 4 along B, .*last.* D", found.out)
    (saved,) = map(np.load, (tmp_path / "dumps").iterdir())
    assert saved["bound_dst"].shape == saved["actual_dst"].shape == (9, 20)


def test_buffers_are_guarded(run):
    found = run(f"{MINE} b3d5", "ctypes.string_at(weight.ctypes.data + weight.nbytes, 4)")
    assert found.column("reason") == ["crashed: SIGSEGV"]
    assert "past the end of weight" in found.out


def test_fuzzing_passes_a_right_kernel_and_shrinks_a_wrong_one(run):
    assert_all_pass(run(f"fuzz --cases=40 {MINE}"))
    found = run(f"fuzz {MINE}", "y[:, 16:] = 0")
    assert (found.status, found.out.split()[-1]) == (1, "b1d17")


def test_the_gate_takes_ops(run, tmp_path):
    (tmp_path / "new.py").write_text(KERNELS.format("y *= 1.001"))
    found = run("gate mine.py new.py --budget=0.01 -- --ops=ops.py --add_rmsnorm b2d9")
    assert (found.status, found.column("verdict")) == (1, ["failed"])


def test_run_cases_and_check(run, tmp_path, monkeypatch):
    run("--version", report=False)
    monkeypatch.chdir(tmp_path)
    (problem,) = benchpy.cases("--ops=ops.py --add_rmsnorm --eps=0.5 b2d3")
    assert (problem.eps, problem.shape.D, problem.shape["b"]) == (0.5, 3, 2)
    assert benchpy.cases(str(problem)) == [problem]
    benchpy.check(problem, "mine.py")
    (tmp_path / "ops.py").write_text(OPS.replace("+ eps", "+ 2 * eps"))
    with pytest.raises(AssertionError, match="errors:"):
        benchpy.check(problem, "mine.py")
    assert not benchpy.run(f"{MINE} b2d3").ok


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--dir=BWD_D b2d3", 'Case not supported: gradients need a reference with arrays="torch"'),
        ("--dt=s8 b2d3", "Data type not supported"),
        ("--attr-post-ops=relu b2d3", "Case not supported: --attr-post-ops"),
        ("b1000000d1000000", "Not enough RAM"),
    ],
)
def test_what_cannot_run_is_skipped(run, words, reason):
    assert run(f"{MINE} {words}").column("reason") == [reason]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--add_rmsnorm b2", "the size of d is missing"),
        ("--add_rmsnorm b2d3e4", "unknown axis 'e'"),
        ("--add_rmsnorm b2b2d3", "the axis b is given twice"),
        ("--add_rmsnorm b0d3", "is not a whole number from 1"),
        ("--add_rmsnorm --eps=x b2d3", "'x' is not a finite number"),
        ("--add_rmsnrm b2d3", "did you mean --add_rmsnorm?"),
        ("--product m2n2k1", "do not satisfy where= of product"),
        ("--ops=missing.py --add_rmsnorm b2d3", "cannot read the file of ops"),
        ("--ops=others.py --add_rmsnorm b2d3", "the file declares no op"),
    ],
)
def test_mistakes_in_the_command(tmp_path, run, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(benchpy.InputError, match=re.escape(cause)):
        benchpy.cases(f"--ops=ops.py {words}")


@pytest.mark.parametrize(
    ("declaration", "name", "body", "line", "cause"),
    [
        ('x="B,D"', "conv", "return x", 2, "the name conv is taken"),
        ('x="B,D"', "seed", "return x", 2, "the name seed is taken"),
        ('x="B,D", mode=1', "mine", "return x", 2, "--mode is taken"),
        ('x="B,D", shape=1', "mine", "return x", 2, "the name shape is taken"),
        ('x=benchpy.Input("B,D", high="V")', "mine", "return x", 2, "unknown axis V"),
        ('x="B,D", where=lambda Q: Q', "mine", "return x", 2, "unknown axis Q"),
        ('x="B,D/2"', "mine", "return x", 2, "'D/2' is not a name of letters"),
        ('x=benchpy.Input("B,D", dtype="int64")', "mine", "return x", 2, "indices are s32"),
        ('y="B,D"', "mine", "return x", 2, "the parameter x is not declared"),
        ('x="B,D", arrays="jax"', "mine", "return x", 2, "'numpy' or 'torch'"),
        ('x="B,D"', "mine", "return x[5]", 4, "IndexError: index 5 is out of bounds"),
        ('x="B,D"', "mine", "return x * x.tobytes()", 4, "tobytes cannot be traced"),
        ('x="B,D"', "mine", "return x +", 4, "SyntaxError"),
        ('x="B,D"', "mine", "return x, x", 2, "returns tuple for dst"),
        ('x="B,D"', "mine", "x + 1", 2, "returns no result, and writes into no argument"),
    ],
)
def test_a_wrong_file_of_ops_is_bad_input_with_its_line(
    tmp_path, declaration, name, body, line, cause
):
    text = f"import benchpy, numpy as np\n@benchpy.op({declaration})\n"
    text += f"def {name}(x, **_):\n    {body}\n"
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises(benchpy.InputError, match=f"bad.py:{line}: .*{re.escape(cause)}"):
        benchpy.cases([f"--ops={tmp_path}/bad.py", f"--{name}", "b2d3"])


@pytest.mark.parametrize("words", ["--mine b2d3", "fuzz --mine"])
def test_that_is_exit_2_in_one_line(tmp_path, words):
    (tmp_path / "bad.py").write_text(
        "import benchpy\n@benchpy.op(x='B,D')\ndef mine(x):\n    1 / 0"
    )
    found = command(f"{words} --ops=bad.py", cwd=tmp_path)
    assert (found.status, len(found.err.splitlines())) == (2, 1)
    assert "bad.py:4: ZeroDivisionError" in found.err


def test_torch_runs_a_reference_as_a_baseline_and_checks_its_gradients(tmp_path):
    shutil.copy(ROOT / "examples/ops.py", tmp_path)
    words = "--swiglu --dir=FWD_D,BWD_D b9d70 --dt=bf16 --attr-acc-mode=strict,relaxed b9d70"
    found = command(f"--ops=ops.py --backend=torch {words} --add_rmsnorm b2d3", cwd=tmp_path)
    assert " ".join(found.column("status")) == "PASSED PASSED FAILED PASSED FAILED PASSED SKIPPED"
    assert found.out.count("it would pass with --attr-acc-mode=relaxed") == 2
    assert "diff_gate: " in found.out and "diff_up: " in found.out


@pytest.mark.full
def test_torch_compiles_a_reference(tmp_path):
    words = "--backend=torch@compile --swiglu --dt=bf16 b9d70"
    found = command(f"--ops={ROOT}/examples/ops.py {words}", cwd=tmp_path)
    assert (found.column("status"), found.column("impl")) == (["PASSED"], ["compiled"])
