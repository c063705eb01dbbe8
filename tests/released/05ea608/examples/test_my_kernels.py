"""A project's own test suite, with one test per problem: pytest examples/test_my_kernels.py"""

from pathlib import Path

import pytest

import benchpy

KERNELS = Path(__file__).with_name("numpy_kernel.py")
PROBLEMS = benchpy.cases("--pool --alg=max,avg_p --tag=abx,axb ic5ih9kh3sh2ph1 ic3iw20kw4sw5")


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_pooling_is_right(problem):
    benchpy.check(problem, KERNELS, "--fill=all")


def test_no_layer_of_alexnet_is_skipped():
    results = benchpy.run([f"--backend={KERNELS}", "--strict", "--pool", "--mb=1", "alexnet"])
    assert results.ok, results.to_frame()[["name", "status", "reason"]]
