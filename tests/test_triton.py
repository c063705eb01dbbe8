"""The GPU's kernels and bounds, as far as they can be tested without one."""

import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from support import (
    ROOT,
    TRITON_OPTIONS,
    assert_all_pass,
    batch_text,
    benchpy,
    fifths,
    some_quick,
    split,
    triton_files,
)

from benchpy.tensors.dtypes import numpy_type

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
INTERPRETED = os.environ | {"TRITON_INTERPRET": "1"}
KERNELS = ROOT / "tests" / "kernels"
OTHER_TYPES = {
    "Case not supported: a type other than f32, bf16 and f16",
    "Case not supported: the interpreter truncates to bf16",
}


def interpreted(words, **options):
    return benchpy(f"--backend=triton --mode=C --threads=1 {words}", env=INTERPRETED, **options)


@needs_triton
@pytest.mark.parametrize("shard", fifths())
def test_the_smoke_and_edge_files_pass_in_the_interpreter(shard):
    run = interpreted(f"--shard={shard} {triton_files('f32')}")
    others = [row for row in run.rows if row["status"] not in ("PASSED", "MISTRUSTED")]
    assert {row["status"] for row in others} <= {"SKIPPED"}
    reasons = {row["reason"] for row in others if not row["reason"].startswith("Invalid case")}
    assert reasons <= OTHER_TYPES
    assert {row["driver"] for row in run.rows if row["status"] == "PASSED"} == set(TRITON_OPTIONS)


@needs_triton
@pytest.mark.parametrize("driver", some_quick(TRITON_OPTIONS, 3))
def test_generated_problems_pass_every_fill_in_the_interpreter(driver):
    types = {"softmax": "--sdt=f16 --ddt=f32", "reorder": "--sdt=f32 --ddt=f16"}
    batch = batch_text(f"--{driver} {types.get(driver, '--dt=f16')} --attr-post-ops=", 5, 0)
    rows = interpreted("--fill=all -", input=batch).rows
    # The function of such a problem is zero everywhere.
    statuses = {row["status"] for row in rows if "--alg=pow --alpha=0 " not in row["problem"]}
    assert statuses - {"SKIPPED"} == {"PASSED"} and all(row["status"] != "FAILED" for row in rows)


@needs_triton
@pytest.mark.full
def test_lines_longer_than_a_block_pass_in_the_interpreter():
    words = "--softmax --dir=FWD_D,BWD_D --alg=SOFTMAX,LOGSOFTMAX 2x40001 1x2100x19"
    assert_all_pass(interpreted(f"{words} --lnorm --dir=FWD_D,BWD_DW --flags=CH,M 3x17001"))


@needs_triton
def test_without_a_gpu_or_the_interpreter_the_reason_names_both():
    (row,) = benchpy("--backend=triton --eltwise 5").rows
    assert (row["status"], row["reason"]) == (
        "SKIPPED",
        "triton needs either --engine=gpu or TRITON_INTERPRET=1",
    )


@needs_triton
@pytest.mark.parametrize(
    ("bug", "status", "reason"),
    [
        ("", "PASSED", ""),
        ("no_mask", "FAILED", "crashed: SIGSEGV"),
        ("wrong_stride", "FAILED", "errors:400 total:600"),
    ],
)
def test_planted_bugs_fail_in_the_interpreter(bug, status, reason):
    words = f"--backend={KERNELS}/planted_gpu.py --mode=C --softmax 3x200"
    (row,) = benchpy(words, env=INTERPRETED | {"BUG": bug}).rows
    assert (row["status"], row["reason"]) == (status, reason)


# Between them, these launch every kernel.
EVERY_KERNEL = """
    --pool --dt={0} --dir=BWD_D ic8ih9kh3sh2 --dir=FWD_I --alg=avg_np --tag=axb ic8ih7kh7ph0
    --lrn --dt={0} --dir=FWD_D,BWD_D --alg=ACROSS,WITHIN ic8ih6ls3
    --bnorm --dt={0} --dir=FWD_D,BWD_DW --flags=CHA ic8ih6
    --eltwise --dt={0} --dir=BWD_D --alg=gelu_tanh 96
    --softmax --sdt={0} --ddt={0} --dir=FWD_D,BWD_D 4x100
    --lnorm --dt={0} --dir=FWD_D,BWD_DW --flags=CH 4x9000
    --reorder --sdt=f32 --ddt={0} --dtag=ba --attr-scales=src:per_dim_1+dst:common:2 70x50
"""


def compiled_kernels(words, cache, generation=90):
    command = [sys.executable, ROOT / "tests" / "ahead_of_time.py", str(generation), *split(words)]
    environment = os.environ | {"TRITON_CACHE_DIR": str(cache)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@needs_triton
@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_every_kernel_compiles_for_hopper(dtype, tmp_path):
    folder = Path(import_module("benchpy.kernels.gpu").__file__).parent
    planners = "".join(path.read_text() for path in (ROOT / "benchpy/backends/triton").glob("*.py"))
    named = {
        f"{path.stem}.{line[4:].partition('(')[0]}"
        for path in folder.glob("*.py")
        for line in path.read_text().splitlines()
        if line.startswith("def ")
    }
    launched = {each for each in named if each in planners}
    assert set(compiled_kernels(EVERY_KERNEL.format(dtype), tmp_path)) == launched
    assert len(launched) >= 20


# The largest tile of each kernel that keeps whole lines.
LARGEST_TILES = """
    --lnorm --dir=BWD_DW --flags=CH --dt=f32,bf16:f32 4096x5120 --dt=f32 4096x4096 64x20000
    --dir=FWD_D 64x16384 --softmax --dir=FWD_D,BWD_D 64x32768 8x2048x64
"""


@needs_triton
@pytest.mark.parametrize("generation", [86, pytest.param(120, marks=pytest.mark.full)])
def test_the_largest_tiles_fit_the_shared_memory_of_small_gpus(generation, tmp_path):
    assert "lnorm.backward" in compiled_kernels(LARGEST_TILES, tmp_path, generation)


@needs_triton
@pytest.mark.full
def test_every_function_of_eltwise_compiles_for_hopper(tmp_path):
    lines = (ROOT / "inputs/eltwise/algorithms").read_text().replace("edge\n", "96\n")
    (tmp_path / "batch").write_text(lines.replace(",round", ""))
    words = f"--eltwise --alg=round 96 --dt=bf16 --dir=FWD_D,BWD_D {tmp_path}/batch"
    assert len(compiled_kernels(words, tmp_path)) > 80


MODEL = f"--backend={KERNELS}/tensor_cores.py --mode=C"
LONG_SUMS = "--matmul --dt=bf16:bf16:f32,bf16 8x1024:1024x24 8x8192:8192x24 4x16384:16384x16"


def test_the_model_of_a_tensor_core_errs_as_an_h200_does():
    """There, sums of 8,192 positive products erred by up to 647 u times their size."""
    left, right = np.random.default_rng(0).random((2, 16, 8192)).astype(numpy_type("bf16"))
    exact = left.astype(float) @ right.T.astype(float)
    found = run_path(KERNELS / "tensor_cores.py")["product"](left, right.T)
    assert 150 < (abs(found - exact) / exact).max() * 2**24 < 1300


def test_truncating_sums_pass_on_a_gpu_and_a_dropped_term_fails():
    assert_all_pass(benchpy(f"{MODEL} --engine=gpu --fill=default,negative {LONG_SUMS}"))
    faulty = benchpy(f"{MODEL} --engine=gpu {LONG_SUMS}", env=os.environ | {"BUG": "dropped"})
    assert faulty.column("status") == ["FAILED"] * 6
