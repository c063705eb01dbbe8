"""PyTorch as a second witness, and the GPU path as far as it goes without a GPU."""

import re
from importlib.util import find_spec

import pytest
from outcomes import assert_recorded
from support import assert_all_pass, batch_text, benchpy

from benchpy.drivers import DRIVERS

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")

# Its variance cancels with channels last; see docs/findings.md.
KNOWN_FAULT = r"--gnorm (?!--dir=BWD).*--tag=(axb|xba).*"
ON_EVERY_BACK_END = "Case not supported: --attr-rounding-mode"
# The CPU stands in for the device, with memory and a clock of its own.
PRETEND_GPU = """
import torch
from benchpy.backends.torch import load

class Event:
    def __init__(self, enable_timing): pass
    record = synchronize = lambda self: None
    def elapsed_time(self, end): return 250.0

empty_strided = torch.empty_strided
torch.empty_strided = lambda *sizes, dtype, device: empty_strided(*sizes, dtype=dtype)
torch.cuda.Event, torch.cuda.set_device = Event, lambda index: None
find_gpu = "Pretend {}".format

def prepare(problem, inputs, context):
    plan = load("", "").prepare(problem, inputs, context)
    return plan._replace(impl=f"{plan.impl} {torch.backends.cudnn.conv.fp32_precision}")
"""


def test_pytorch_agrees_with_the_references_or_says_how_it_differs():
    batch = "\n".join(batch_text(f"--{driver}", 150, 0) for driver in DRIVERS)
    run = benchpy("--backend=torch --mode=C --threads=1 -", input=re.sub(KNOWN_FAULT, "", batch))
    assert_recorded(run, "torch", by_number=True)
    reasons = {row["reason"] for row in run.rows if row["status"] == "SKIPPED"}
    assert {each for each in reasons if not each.startswith("PyTorch ")} == {ON_EVERY_BACK_END}
    passed = [row["driver"] for row in run.rows if row["status"] == "PASSED"]
    assert min(map(passed.count, DRIVERS)) >= 15


def test_without_a_gpu_the_engine_is_an_error():
    run = benchpy("--backend=torch --engine=gpu:99 --pool ic1iw4kw2")
    assert (run.status, run.out) == (2, "")
    assert "GPU" in run.err and len(run.err.splitlines()) == 1


def test_a_gpu_gets_copies_its_own_clock_and_tf32_only_if_allowed(tmp_path):
    (tmp_path / "gpu.py").write_text(PRETEND_GPU)
    words = "--conv --attr-fpmath=strict,tf32 ic3ih8oc4kh3 --rnn --prop=BWD_DW --alg=LBR_GRU t2sic4"
    run = benchpy(f"--backend=gpu.py --engine=gpu:1 {words}", cwd=tmp_path)
    assert_all_pass(run)
    assert run.column("impl") == ["cuda:convolution ieee", "cuda:convolution tf32", "cuda:gru ieee"]
    assert set(run.column("time_min_ms")) == {"250"}
    assert set(run.column("cpu")) == {"Pretend 1"}
