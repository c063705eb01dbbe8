"""The examples of `@benchpy.kernel` pass, and a bug in each is reported as the manual says."""

import os
import re
from importlib.util import find_spec

import pytest
from support import ROOT, assert_all_pass, benchpy

ENVIRONMENT = os.environ | {"TRITON_INTERPRET": "1"}


def needs(*packages):
    is_missing = not all(map(find_spec, packages))
    return pytest.mark.skipif(is_missing, reason=f"it needs {' and '.join(packages)}")


def source_and_words(name):
    source = (ROOT / "examples" / f"{name}_kernel.py").read_text()
    return source, re.search(r"(?m)^(?:\w+=1 )?benchpy (?!.*--engine=gpu)(.*)", source)[1]


@pytest.mark.parametrize(
    ("name", "further_cases"),
    [
        ("c_softmax", "1x1 --axis=2 2x3x17"),
        ("op", "b1d1"),
        pytest.param("numba", "mb1ic1oc1", marks=needs("numba")),
        pytest.param("triton", "3x64", marks=needs("torch", "triton")),
        pytest.param("torch_compile", "--dt=f32 3x7", marks=[needs("torch"), pytest.mark.full]),
    ],
)
def test_the_command_in_each_example_passes(name, further_cases):
    words = f"--max-ms-per-prb=10 --fill=all {source_and_words(name)[1]} {further_cases}"
    assert_all_pass(benchpy(words, cwd=ROOT, env=ENVIRONMENT))


@pytest.mark.parametrize(
    ("name", "right", "wrong", "report"),
    [
        ("c_softmax", "row < rows", "row <= rows", "it crashed in softmax_rows"),
        pytest.param(
            "numba",
            "range(src.shape[1])",
            "range(src.shape[1] + 1)",
            "it crashed in code that was generated at run time",
            marks=[needs("numba"), pytest.mark.full],
        ),
        pytest.param(
            "triton",
            ', mask=inside, other=-float("inf")',
            "",
            "the kernel reached past the end of src",
            marks=[needs("torch", "triton"), pytest.mark.full],
        ),
    ],
)
def test_a_read_past_the_end_is_caught(name, right, wrong, report, tmp_path):
    source, words = source_and_words(name)
    (tmp_path / "mine.py").write_text(source.replace(right, wrong))
    words = re.sub(r"--backend=\S+", "--backend=mine.py --mode=C --shard=1/2", words)
    run = benchpy(words, cwd=tmp_path, env=ENVIRONMENT)
    assert run.column("reason") == ["crashed: SIGSEGV"] and report in run.out
