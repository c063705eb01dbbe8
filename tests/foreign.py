"""A copy of the package with one build of the kernels that this machine would not make itself."""

import fcntl
import os
import shutil
from pathlib import Path

from support import ROOT

from benchpy.kernels.on_demand import compile_module

WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"]


def build_package(folder, isa, compiler, python_headers, more_options=()):
    """With the sources and options that build.py gives to setuptools, then `more_options`."""
    package = Path(folder, "benchpy")
    shutil.copytree(
        ROOT / "benchpy", package, ignore=shutil.ignore_patterns("*.so", "on_demand.txt")
    )
    for name in ("reference", "inputs"):
        shutil.copytree(ROOT / name, package / name)
    options = [*more_options, *WARNINGS, f"-I{python_headers}"]
    for name in ("runtime", isa):
        compile_module(name, package / "kernels", compiler.split(), options)


def made_once(tmp_path_factory, name, fill):
    """A folder that all of pytest's workers share. The first to ask for it calls `fill` on it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            folder.mkdir()
            fill(folder)
            (folder / "done").touch()
    assert (folder / "done").exists(), "the build failed in an earlier test"
    return folder
