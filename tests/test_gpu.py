"""What needs a GPU. `make gpu-check` runs these, and keeps what they print."""

import os
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    EDGES,
    ROOT,
    SMOKE,
    TRITON_OPTIONS,
    assert_all_pass,
    batch_text,
    benchpy,
    triton_files,
)

pytestmark = pytest.mark.gpu

PLANTED = f"--backend={ROOT}/tests/kernels/planted_gpu.py --engine=gpu"
# The gradient of a padded average with channels last is wrong in 2.11; see docs/findings.md.
PYTORCH_FAULT = r"--pool --dir=BWD_D .*--tag=axb --alg=avg.*p[hw][1-9]"


def in_shards(words, **options):
    """Compiling and the references take the time, so each core gets a share. Return all rows."""
    count = min(len(os.sched_getaffinity(0)), 16)

    def shard(number):
        command = f"--engine=gpu --mode=C --threads=1 --shard={number + 1}/{count} {words}"
        return benchpy(command, **options).rows

    with ThreadPoolExecutor(count) as pool:
        rows = [row for each in pool.map(shard, range(count)) for row in each]
    print(dict(Counter(row["status"] for row in rows)))
    return rows


def with_status(rows, status):
    return [f"{row['repro']}: {row['reason']}" for row in rows if row["status"] == status]


def test_pytorch_passes_the_smoke_and_edge_files():
    rows = in_shards(f"--backend=torch {SMOKE} {EDGES}")
    assert [
        each for each in with_status(rows, "FAILED") if not re.search(PYTORCH_FAULT, each)
    ] == []
    assert len({row["driver"] for row in rows if row["status"] == "PASSED"}) == 21


def test_triton_passes_the_smoke_and_edge_files():
    rows = in_shards(f"--backend=triton {triton_files('f32')}")
    assert with_status(rows, "FAILED") == []
    assert {row["driver"] for row in rows if row["status"] == "PASSED"} == set(TRITON_OPTIONS)


def test_triton_passes_generated_problems_in_every_type_and_fill():
    types = {"softmax": "--sdt={0} --ddt={0}", "reorder": "--sdt={0} --ddt=bf16"}
    batch = "\n".join(
        batch_text(
            f"--{driver} {types.get(driver, '--dt={0}').format(dtype)} --attr-post-ops=", 12, seed
        )
        for driver in TRITON_OPTIONS
        for seed, dtype in enumerate(("f32", "bf16", "f16"))
    )
    rows = in_shards("--backend=triton --fill=all -", input=batch)
    assert with_status(rows, "FAILED") == []
    assert len(with_status(rows, "PASSED")) > len(rows) / 2


def test_tensor_cores_pass_long_sums():
    matmul = " ".join(
        f"{m}x{k}:{k}x{n}" for m, n in ((512, 512), (1, 1024)) for k in (64, 1024, 16384)
    )
    sdpa = " ".join(f"1x4x256x{d}:1x4x{d}x{k}:1x4x{k}x{d}" for d in (64, 128) for k in (256, 16384))
    words = f"--matmul --dt=bf16,f16 {matmul} --dt=f32 --attr-fpmath=tf32 {matmul}"
    words += f" --sdpa --dt=bf16 --dir=FWD_I,BWD_D --mask=none,causal_top_left {sdpa}"
    rows = in_shards(f"--backend=torch --fill=default,negative {words}")
    assert with_status(rows, "FAILED") + with_status(rows, "SKIPPED") == []
    print("largest share of a bound:", max(float(row["error_ratio"]) for row in rows))


PLANTED_BUGS = {
    "": "PASSED",
    "ordered": "PASSED",
    "read_after": "FAILED crashed on the GPU",
    "read_before": "FAILED crashed on the GPU",
    "write_after": "FAILED crashed on the GPU",
    "write_before": "FAILED wrote outside dst",
    "write_input": "FAILED crashed on the GPU",
    "race": "FAILED",
    "side_stream": "FAILED it works on a side stream",
    "not_waited_for": "FAILED it works on a side stream",
    "cached": "FAILED wrong on a second call",
    "too_much_memory": "SKIPPED Not enough",
}


def test_planted_bugs_fail_and_each_costs_one_row():
    def outcomes(bug):
        run = benchpy(f"{PLANTED} --softmax 64x1000 33x777", env=os.environ | {"BUG": bug})
        return [f"{row['status']} {row['reason']}" for row in run.rows]

    with ThreadPoolExecutor(len(PLANTED_BUGS)) as pool:
        found = dict(zip(PLANTED_BUGS, pool.map(outcomes, PLANTED_BUGS), strict=True))
    print(*(f"{bug or 'none'}: {rows[0]}" for bug, rows in found.items()), sep="\n")
    starts = {bug: [each[: len(PLANTED_BUGS[bug])] for each in rows] for bug, rows in found.items()}
    assert starts == {bug: [start] * 2 for bug, start in PLANTED_BUGS.items()}


def test_the_triton_example_passes():
    words = "--backend=examples/triton_kernel.py --engine=gpu --softmax --dt=f32,f16 512x1000"
    assert_all_pass(benchpy(words, cwd=ROOT))


def test_a_users_op_passes():
    words = "--ops=examples/ops.py --backend=torch --engine=gpu --swiglu --dir=FWD_D,BWD_D b64d4096"
    assert_all_pass(benchpy(words, cwd=ROOT))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_the_cuda_example_passes():
    words = "--backend=examples/cuda_kernel.py --engine=gpu --eltwise --alpha=0.1 3x17x5 64x64x56"
    assert_all_pass(benchpy(words, cwd=ROOT))
