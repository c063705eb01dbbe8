"""An op's made inputs, the arguments that it writes, and kernels that take any strides."""

import tomllib

import pytest
from support import ROOT, assert_all_pass, benchpy

from benchpy.drivers.ops.sizes import Size

PAIRS = ROOT.parent / "shared/cases/kernel-pairs.toml"
IMPORTS = "import numpy as np, torch, torch.nn.functional as F, benchpy\n"


def run(folder, op, kernel, words, is_wrong=False, **options):
    (folder / "ops.py").write_text(IMPORTS + op)
    (folder / "mine.py").write_text(f"{IMPORTS}WRONG = {is_wrong}\n{kernel}")
    return benchpy(f"--ops=ops.py --backend=mine.py {words}", cwd=folder, **options)


@pytest.mark.parametrize(
    ("text", "size"), [("B+1", 8), ("2 * (B - 1)", 12), ("IN // 2 + B", 9), ("B//(IN-5)", 0)]
)
def test_an_axis_may_be_arithmetic(text, size):
    assert Size.read(text).of({"b": 7, "in": 5}) == size


RAGGED = """
def cuts(rng, B, T, x):
    assert x.shape == (T,)
    return np.concatenate([[0, 0], np.sort(rng.integers(0, T, B - 2)), [T]])

@benchpy.op(x="T", ends=benchpy.Input("B+1", dtype="s32", make=cuts), where=lambda B: B > 1)
def spans(x, ends, T):
    at = np.arange(T)
    return ((at >= ends[:-1, None]) & (at < ends[1:, None])).astype(x.dtype) @ x
"""
RAGGED_KERNEL = """
@benchpy.kernel
def spans(x, ends):
    assert ends[0] == 0 and ends[-1] == len(x) and (np.diff(ends) >= 0).all()
    return np.array([x[a : max(b, a + WRONG)].sum() for a, b in zip(ends, ends[1:])], "f4")
"""
CACHE = """
@benchpy.op(cache="T,D", new="D", count=benchpy.Input("1", dtype="s32", high="T"), arrays="torch")
def append(cache, new, count):
    cache[count[0]] = new
    count += 1
"""
CACHE_KERNEL = """
@benchpy.kernel
def append(cache, new, count):
    cache[count[0] : count[0] + 1 + WRONG] = new
    count += 1
"""


@pytest.mark.parametrize("is_wrong", [False, True])
@pytest.mark.parametrize(
    ("op", "kernel", "words"),
    [
        (RAGGED, RAGGED_KERNEL, "--fill=default,negative,constant --spans t70000b5"),
        (CACHE, CACHE_KERNEL, "--append t9d8"),
    ],
    ids=["made", "written"],
)
def test_right_kernels_pass_and_wrong_ones_fail(tmp_path, op, kernel, words, is_wrong):
    (row,) = run(tmp_path, op, kernel, words, is_wrong).rows
    assert (row["status"], row["reason"][:6]) == (
        ("FAILED", "errors") if is_wrong else ("PASSED", "")
    )


def test_pytorch_runs_a_reference_that_writes_in_both_passes(tmp_path):
    op = '@benchpy.op(x="B", y="B", arrays="torch")\ndef step(x, y):\n    return x.mul_(y) + 1\n'
    words = "--backend=torch --append t9d8 --step --dir=FWD_D,BWD_D b9"
    assert_all_pass(run(tmp_path, CACHE + op, "", words))


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ('"B", make=lambda rng, y: y', "takes y, which is not rng, an axis"),
        ('"B", make=lambda B: np.ones(B + 1)', "make gives x the shape (4,), not (3,)"),
        ('"B", dtype="u8", make=lambda B: -np.ones(B)', "not of its type u8"),
        ('"B", low=1, make=len', "either make, or low and high"),
        ('"B-3"', "the axis B-3 of x would be below 1"),
    ],
)
def test_mistakes(tmp_path, declared, message):
    op = (
        f'@benchpy.op(x=benchpy.Input({declared}), y="B")\ndef add(x, y):\n    return y + x.sum()\n'
    )
    (tmp_path / "ops.py").write_text("import numpy as np, benchpy\n" + op)
    found = benchpy("--ops=ops.py --add b3", cwd=tmp_path)
    assert found.status == 2 and message in found.err


STRIDED = """
import ctypes, resource

@benchpy.kernel(strided=True)
def row_sums(x, dst):
    row_step, column_step = (each // 4 for each in x.strides)
    row_step = x.shape[1] if WRONG == "padded" else row_step
    column_step = 1 if WRONG == "transposed" else column_step
    for row in range(len(x)):
        offsets = row * row_step + column_step * np.arange(x.shape[1])
        offsets = offsets.astype(np.uint32 if WRONG == "32 bits" else np.int64).tolist()
        dst[row] = sum(ctypes.c_float.from_address(x.ctypes.data + 4 * n).value for n in offsets)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20
"""


@pytest.mark.parametrize("fault", ["", "padded", "transposed", "32 bits"])
def test_a_strided_kernel_meets_other_strides(tmp_path, fault):
    (tmp_path / "ops.py").write_text(
        'import benchpy\n@benchpy.op(x="B,D")\ndef row_sums(x):\n    return x.sum(-1)\n'
    )
    (tmp_path / "mine.py").write_text(f"import numpy as np, benchpy\nWRONG = {fault!r}\n{STRIDED}")
    (row,) = benchpy("--ops=ops.py --backend=mine.py --row_sums b5d7", cwd=tmp_path).rows
    assert row["status"] == ("FAILED" if fault else "PASSED") and fault in row["reason"]


@pytest.mark.full
@pytest.mark.skipif(not PAIRS.exists(), reason="the pairs of kernels are not at hand")
@pytest.mark.parametrize("is_wrong", [False, True])
@pytest.mark.parametrize("number", range(-4, 0))
def test_bugs_from_public_reports(tmp_path, monkeypatch, number, is_wrong):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    pair = list(tomllib.loads(PAIRS.read_text()).values())[number]
    # One right kernel multiplies row by stride in 32 bits, which is the next pair's bug.
    kernel = pair["kernel"].replace("at = tl.program_id(0),", "at = tl.program_id(0).to(tl.int64),")
    found = run(tmp_path, pair["op"], kernel, pair["words"], is_wrong)
    assert found.column("status") == ["FAILED" if is_wrong else "PASSED"]
