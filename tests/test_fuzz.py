"""`benchpy fuzz`: what it draws, and how it shrinks a failure."""

import shlex

import pytest
from support import benchpy, generated

from benchpy.drivers import DRIVERS

# Right, unless there are more than eight channels and they leave a tail.
RAGGED = """
import benchpy

def eltwise(problem, tensors):
    if problem.dir == "BWD_D":
        raise benchpy.Unsupported("forward only")
    tensors["dst"][...] = abs(tensors["src"])
    if len(dims := problem.shape.dims) > 1 and dims[1] > 8 and dims[1] % 8:
        tensors["dst"][:, -1] = 0
"""


def test_a_failure_shrinks_to_the_smallest_command(tmp_path):
    (tmp_path / "mine.py").write_text(RAGGED)
    run = benchpy("fuzz --eltwise --alg=abs --backend=mine.py --seed=3 --dump=out", cwd=tmp_path)
    command = run.out.splitlines()[-1].partition("): ")[2]
    assert (
        command == "benchpy --backend=mine.py --seed=3 --eltwise --alg=abs --alpha=0 --beta=0 1x9"
    )
    assert run.status == 1
    assert run.column("status").count("FAILED") == 1
    assert len(list(tmp_path.glob("out/*.npz"))) == 2
    assert benchpy(shlex.split(command)[1:], cwd=tmp_path).status == 1


def test_skipped_cases_do_not_count(tmp_path):
    (tmp_path / "mine.py").write_text(RAGGED.replace("> 8", "> 9999"))
    run = benchpy("fuzz --cases=30 --eltwise --alg=abs --backend=mine.py", cwd=tmp_path)
    assert (run.status, run.column("status")) == (0, ["PASSED"] * 30)
    assert " cases: forward only" in run.out


def test_a_users_file_meets_types_and_attributes_only_when_asked(tmp_path):
    (tmp_path / "mine.py").write_text(RAGGED.replace("> 8", "> 9999"))
    run = benchpy("fuzz --mixed --cases=30 --eltwise --alg=abs --backend=mine.py", cwd=tmp_path)
    assert run.status == 1
    assert "--attr-post-ops" in run.out.splitlines()[-1]


def test_a_back_end_that_runs_nothing_does_not_pass(tmp_path):
    (tmp_path / "mine.py").write_text(RAGGED)
    run = benchpy("fuzz --cases=1 --lrn --backend=mine.py", cwd=tmp_path)
    assert run.status == 1
    assert "no case was executed" in run.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "needs one driver"),
        ("--brgemm", "--brgemm: benchpy lacks this driver"),
        ("--conv --pool", "needs one driver"),
        ("--pool alexnet", "makes its own problems"),
        ("--pool --alg=avg", "did you mean avg_p"),
    ],
)
def test_mistakes(words, cause):
    run = benchpy(f"fuzz {words}")
    assert run.status == 2
    assert cause in run.err


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_seed_alone_decides_the_cases_and_none_repeats(driver):
    first, again, other = (generated(f"--{driver}", 50, seed) for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) == 50


def test_windows_lean_to_the_edges():
    problems = generated("--conv", 1000, 0)
    traits = {
        "a ragged tail": lambda p: p.shape.ic > 16 and p.shape.ic % 16 in (1, 15),
        "size 1": lambda p: 1 in p.shape.src[1:],
        "padding wider than the input": lambda p: any(a.padding > a.input for a in p.shape.axes),
        "stride above kernel": lambda p: any(a.stride > a.kernel for a in p.shape.axes),
        "unequal sizes": lambda p: len(set(p.shape.src)) == len(p.shape.src),
    }
    shares = {name: sum(map(has, problems)) / len(problems) for name, has in traits.items()}
    assert min(shares.values()) > 0.08, shares


def test_options_of_the_driver_hold():
    problems = generated("--pool --alg=avg_p,avg_np --tag=nhwc", 40, 0)
    assert {(p.alg, p.tag) for p in problems} == {("avg_p", "nhwc"), ("avg_np", "nhwc")}
