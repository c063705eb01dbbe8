"""`--grouped`: a product for each expert."""

from importlib.util import find_spec

import pytest
from support import ISAS, assert_all_pass, benchpy, needs_onednn, problems

ROWS = "--grouped=0:6:0+1+37+2+0+9 49x72:6x72x50"
TERMS = "--grouped=1:4:5+0+27+5 19x37:37x40"
KERNEL = """
import numpy as np

def matmul(problem, tensors):
    src, weights, bias, dst = (tensors[name] for name in ("src", "weights", "bias", "dst"))
    bug, start, busy = problem.shape.name, 0, 0
    for group, stop in enumerate(tensors["offsets"]):
        expert = busy if bug == "counts_only_busy_groups" else group
        row = bias[0 if bug == "one_bias" else group]
        end = stop - (bug == "short_group" and stop - start > 8)
        if dst.ndim == 2:
            dst[start:end] = src[start:end] @ weights[expert] + row
        elif stop > start or bug != "counts_only_busy_groups":
            dst[group] = src[:, start:end] @ weights[start:end] + row
        start, busy = stop, busy + (stop > start)
"""


@pytest.mark.parametrize("isa", ISAS)
def test_native_passes(isa):
    run = benchpy(
        f"--isa={isa} --mode=C --threads=3 --matmul --bia-dt=undef,f32 --dt=f32,bf16,u8:s8:s32"
        f" --wtag=any,abc,acb {ROWS} --wtag=any,ba --stag=any,ba {TERMS}"
        " --reset --dt=f32:u4:f32,s8:s4:bf16 --attr-post-ops=swish:1+mul:f32:1 --wtag=any,acb"
        " --attr-scales=src:1+wei:7:f16:32x1 --attr-zero-points=wei:7:s8:32x1"
        " --grouped=0:4:1+40+0+3 44x64:4x64x48"
    )
    assert_all_pass(run)


@pytest.mark.parametrize("words", [ROWS, TERMS])
def test_a_right_kernel_passes_and_wrong_ones_fail(tmp_path, words):
    (tmp_path / "mine.py").write_text(KERNEL)
    bugs = ("right", "counts_only_busy_groups", "one_bias", "short_group")
    cases = " ".join(f"{words}_n{bug}" for bug in bugs)
    run = benchpy(
        f"--backend=mine.py --mode=C --fill=all --matmul --bia-dt=f32 {cases}", cwd=tmp_path
    )
    assert run.column("status") == ["PASSED", "FAILED", "FAILED", "FAILED"]


@needs_onednn
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_the_peers_pass():
    large = "--grouped=0:3:40+0+2 42x256:3x256x128"
    words = f"--mode=C --matmul --bia-dt=undef,f32 --wtag=any,abc,acb {ROWS} {large}"
    assert_all_pass(benchpy(f"--backend=onednn,torch {words}"))
    assert_all_pass(benchpy(f"--backend=torch --mode=C --matmul --bia-dt=f32 {TERMS}"))


def test_a_word_stands_for_even_sizes():
    even, few = problems(
        "--matmul --grouped=0:4:balanced 10x3:4x3x5 --grouped=0:4:decode 2x3:4x3x5"
    )
    assert (even.groups.sizes, few.groups.sizes) == ((2, 3, 2, 3), (0, 1, 0, 1))
    assert even.ops() == 2 * 10 * 3 * 5


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("8x4:2x4x4", "needs --grouped"),
        ("--grouped=0:2:8 8x4:2x4x4", "need 2 sizes"),
        ("--grouped=0:2:4+5 8x4:2x4x4", "add up to 9, but M is 8"),
        ("--grouped=0:2:3+5:4 8x4:2x4x4", "larger than the largest"),
        ("--grouped=0:2:4+4 8x4:3x4x4", "such as 8x4:2x4x4"),
        ("--grouped=2:2:4+4 8x4:2x4x4", "does not have the form"),
    ],
)
def test_mistakes(words, cause):
    run = benchpy(f"--matmul {words}")
    assert run.status == 2 and cause in run.err
