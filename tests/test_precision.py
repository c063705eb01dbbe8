"""The user chooses how precise a kernel has to be, and a failure says what would pass."""

import re

import pytest
from support import batch_text, benchpy

KERNELS = """
import ml_dtypes
import numpy as np

def eltwise(problem, tensors):
    x = tensors["src"]
    if problem.shape.name == "eager":
        tensors["dst"][...] = x * (1 / (1 + np.exp(-x)).astype(x.dtype)).astype(x.dtype)
    else:
        tensors["dst"][...] = x / (1 + np.exp(-x)) * (np.nan if problem.shape.name else 1.001)

def ip(problem, tensors):
    dtype = getattr(ml_dtypes, problem.shape.name, np.float16)
    src, weights = (tensors[n].astype(dtype).astype(np.float32) for n in ("src", "weights"))
    tensors["dst"][...] = src @ weights.T + tensors["bias"]
"""
SWISH = "--eltwise --alg=swish --alpha=1"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine.py").write_text(KERNELS)
    return lambda words: benchpy(f"--backend=mine.py {words}", cwd=tmp_path)


@pytest.mark.parametrize(
    ("problem", "settings"),
    [
        ("--ip {} mb5ic70oc9", "--attr-fpmath=tf32"),
        ("--ip {} mb50ic2oc9nbfloat16", "--attr-fpmath=bf16"),
        (SWISH + " --dt=bf16 {} 999_neager", "--attr-acc-mode=relaxed"),
        (SWISH + " {} 999", r"--rtol=0.001\d?"),
    ],
)
def test_a_failure_names_the_first_setting_that_passes(run, problem, settings):
    failed = run(problem.format(""))
    (advice,) = re.findall("^it would pass with (.*)", failed.out, re.MULTILINE)
    assert failed.column("status") == ["FAILED"] and re.fullmatch(settings, advice)
    for setting in advice.split(" or "):
        (row,) = run(problem.format(setting)).rows
        assert row["status"] == "PASSED"
        assert setting in row["problem"] and setting in row["repro"]


def test_tolerances_hold_for_later_problems_and_have_limits(run):
    found = run(f"--rtol=0.01 {SWISH} 99 99_nnan --rtol=0.0005 99 --rtol=0 --atol=1000 99")
    assert found.column("status") == ["PASSED", "FAILED", "FAILED", "MISTRUSTED"]
    assert found.out.count("it would pass") == 1
    assert run(f"--atol=-1 {SWISH} 9").status == 2


def test_eager_pytorch_passes_when_relaxed():
    drivers = ("ip", "pool", "eltwise")
    words = [f"--{each} --dt=bf16,f16" for each in (*drivers, "conv --dir=FWD_D")]
    words += ["--softmax --sdt=bf16 --ddt=bf16"]
    words += ["--sum --sdt=bf16:bf16:bf16 --ddt=bf16 --scales=0.3 --stag=abx"]
    batch = "\n".join(batch_text(f"{each} --attr-acc-mode=relaxed", 60, 0) for each in words)
    found = benchpy("--backend=torch --mode=C --threads=1 -", input=batch)
    assert [row["repro"] for row in found.rows if row["status"] == "FAILED"] == []
    passed = [row["driver"] for row in found.rows if row["status"] == "PASSED"]
    assert min(map(passed.count, (*drivers, "conv", "softmax", "sum"))) >= 5
