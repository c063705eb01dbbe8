"""A new user's install, run from a folder far from the sources."""

import os
import subprocess
import sys
import zipfile

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


def run(*command, cwd=None):
    env = os.environ | {"BENCHPY_MAX_ISA": "generic", "CFLAGS": "-DQUICK_BUILD"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_installs_and_runs(requirement, folder):
    run(folder / "venv/bin/pip", "install", "--quiet", "--no-compile", requirement)
    words = ("--pool", "--dir=FWD_D", "inputs/pool/alexnet", "--conv", "--mb=1", "alexnet")
    assert "tests:8 passed:8 " in run(folder / "venv/bin/benchpy", *words, cwd=folder)
    run(folder / "venv/bin/python", "-c", "from benchpy.reference import conv", cwd=folder)


@pytest.mark.full
def test_from_a_wheel_built_from_the_sdist_and_from_a_git_url(tmp_path):
    """In one environment, so that the dependencies are installed once."""
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    run(sys.executable, "-m", "build", "--outdir", tmp_path, tmp_path / "clone")
    (wheel,) = tmp_path.glob("*.whl")
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"benchpy"}
    assert_installs_and_runs(wheel, tmp_path)
    run(tmp_path / "venv/bin/pip", "uninstall", "--quiet", "--yes", "benchpy-dnn")
    assert not (tmp_path / "venv/bin/benchpy").exists()
    assert_installs_and_runs(f"git+file://{ROOT}", tmp_path)
