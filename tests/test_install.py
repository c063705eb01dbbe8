"""A new user's install, run from a folder far from the sources."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, benchpy

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


LOADS_KERNELS_LATE = """
from benchpy import backends

def prepare(problem, inputs, context):
    return backends.load("native", context.isa).prepare(problem, inputs, context)
"""


def run(*command, cwd=None, **variables):
    env = os.environ | {"BENCHPY_MAX_ISA": "generic", "CFLAGS": "-DQUICK_BUILD -O0"} | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_runs(folder, **options):
    words = ("--pool", "--dir=FWD_D", "inputs/pool/alexnet", "--conv", "--mb=1", "alexnet")
    assert "tests:8 passed:8 " in run(folder / "venv/bin/benchpy", *words, cwd=folder, **options)
    run(folder / "venv/bin/python", "-c", "from benchpy.reference import conv", cwd=folder)


@pytest.fixture
def clone(tmp_path):
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


@pytest.mark.full
def test_from_a_repaired_wheel_without_a_compiler_and_from_a_git_url(tmp_path, clone):
    """In one environment, so that the dependencies are installed once."""
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    install = (tmp_path / "venv/bin/pip", "install", "--quiet", "--no-compile")
    (clone / ".venv").symlink_to(sys.prefix)
    run("make", "--assume-old=.venv/dev-installed", "wheel", cwd=clone)
    (wheel,) = clone.glob("dist/*manylinux*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {
        "benchpy",
        "benchpy_dnn.libs",
    }
    run(*install, wheel, PATH="")
    assert_runs(tmp_path, PATH="")
    if os.environ.get("BENCHPY_LIBDNNL") and find_spec("torch"):  # Each has an OpenMP of its own.
        (packages,) = tmp_path.glob("venv/lib/*/site-packages")
        (packages / "torch.pth").write_text(str(Path(find_spec("torch").origin).parents[1]))
        words = ("--backend=native,onednn,torch", "--threads=2", "--conv", "ic16ih28oc16kh3")
        assert "tests:3 passed:3 " in run(
            tmp_path / "venv/bin/benchpy", *words, cwd=tmp_path, PATH=""
        )
        (packages / "torch.pth").unlink()
    run(tmp_path / "venv/bin/pip", "uninstall", "--quiet", "--yes", "benchpy-dnn")
    assert not (tmp_path / "venv/bin/benchpy").exists()
    run(*install, f"git+file://{ROOT}")
    assert_runs(tmp_path)


@pytest.mark.full
def test_an_instruction_set_is_compiled_on_first_use_and_that_is_no_timeout(tmp_path):
    shutil.copytree(
        ROOT / "benchpy", tmp_path / "benchpy", ignore=shutil.ignore_patterns("_generic*")
    )
    for name in ("reference", "inputs"):
        shutil.copytree(ROOT / name, tmp_path / "benchpy" / name)
    (tmp_path / "benchpy/kernels/on_demand.txt").write_text("generic")
    (tmp_path / "late.py").write_text(LOADS_KERNELS_LATE)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "CFLAGS": "-DQUICK_BUILD -O0"}
    words = "--backend=late.py --isa=generic --timeout=2 --pool ic3ih9kh3"
    first, second = (benchpy(words, cwd=tmp_path, env=environment) for _ in range(2))
    assert first.column("status") == second.column("status") == ["PASSED"]
    assert "compiling the generic kernels: 1 of" in first.err and second.err == ""
