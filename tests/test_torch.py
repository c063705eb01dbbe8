"""PyTorch as a second witness, and the GPU path as far as it goes without a GPU."""

import re
from importlib.util import find_spec

import pytest
from outcomes import assert_recorded
from support import ROOT, assert_all_pass, batch_text, benchpy

from benchpy.drivers import DRIVERS

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")

# Its variance cancels with channels last; see docs/findings.md.
KNOWN_FAULT = r"--gnorm (?!--dir=BWD).*--tag=(axb|xba).*i[dh][0-9].*"
ON_EVERY_BACK_END = "Case not supported: --attr-rounding-mode"
PRETEND_GPU = (ROOT / "tests" / "kernels" / "pretend_gpu.py").read_text()
WITH_PRECISION = """
from benchpy.backends.torch import load

def prepare(problem, inputs, context):
    plan = load("", "").prepare(problem, inputs, context)
    with torch.backends.cudnn.flags(enabled=True):  # A kernel may read and change the settings.
        is_strict = torch.get_float32_matmul_precision() == "highest"
    assert is_strict != torch.backends.cuda.matmul.allow_tf32 == (problem.fpmath != "strict")
    return plan._replace(impl=f"{plan.impl} {torch.backends.cudnn.allow_tf32}")
"""


@pytest.mark.full
def test_pytorch_agrees_with_the_references_or_says_how_it_differs():
    counts = dict.fromkeys(DRIVERS, 150) | {"reorder": 250}  # PyTorch skips most reorders.
    batch = "\n".join(batch_text(f"--{driver}", count, 0) for driver, count in counts.items())
    run = benchpy("--backend=torch --mode=C --threads=1 -", input=re.sub(KNOWN_FAULT, "", batch))
    assert_recorded(run, "torch", by_number=True)
    reasons = {row["reason"] for row in run.rows if row["status"] == "SKIPPED"}
    assert {each for each in reasons if not each.startswith("PyTorch ")} == {ON_EVERY_BACK_END}
    passed = [row["driver"] for row in run.rows if row["status"] == "PASSED"]
    assert min(map(passed.count, DRIVERS)) >= 15


def test_weights_are_packed_beforehand_only_if_their_tag_is_any():
    words = "--conv --dir=FWD_I --wtag=any,abx ic96ih5oc96kh3 --ip --wtag=any,ab mb3ic300oc300"
    words += " --matmul --wtag=any,ab 40x300:300x300"
    assert_all_pass(run := benchpy(f"--backend=torch --mode=C {words}"))
    assert ["packed" in each for each in run.column("impl")] == [True, False] * 3


def test_without_a_gpu_the_engine_is_an_error():
    run = benchpy("--backend=torch --engine=gpu:99 --pool ic1iw4kw2")
    assert (run.status, run.out) == (2, "")
    assert "GPU" in run.err and len(run.err.splitlines()) == 1


def test_a_gpu_has_its_own_clock_and_tf32_only_if_allowed(tmp_path):
    (tmp_path / "gpu.py").write_text(PRETEND_GPU + WITH_PRECISION)
    words = "--conv --attr-fpmath=strict,tf32 ic3ih8oc4kh3"
    run = benchpy(f"--backend=gpu.py --engine=gpu:1 {words}", cwd=tmp_path)
    assert_all_pass(run)
    assert run.column("impl") == ["cuda:convolution False", "cuda:convolution True"]
    assert set(run.column("time_min_ms")) == {"250"}
    assert set(run.column("cpu")) == {"Pretend 1"}
