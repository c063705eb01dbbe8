"""A copy of the package with one build of the kernels that this machine would not make itself."""

import fcntl
import os
import runpy
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

from support import ROOT

BUILD = runpy.run_path(ROOT / "benchpy/kernels/build.py")
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"]


def build_package(folder, isa, compiler, python_headers, more_options=()):
    """With the sources and options that build.py gives to setuptools, then `more_options`."""
    package = folder / "benchpy"
    shutil.copytree(ROOT / "benchpy", package, ignore=shutil.ignore_patterns("*.so"))
    for name in ("reference", "inputs"):
        shutil.copytree(ROOT / name, package / name)
    for name in ("runtime", isa):
        wrapper = folder / f"{name}.c"
        with chdir(ROOT):
            ffi = BUILD[name]()
            ffi.emit_c_code(str(wrapper))
        extension = ffi._assigned_source[3]  # The keywords of set_source.
        includes = [f"-I{each}" for each in (python_headers, *extension["include_dirs"])]
        options = [*extension["extra_compile_args"], *more_options, *WARNINGS, "-fPIC", *includes]
        link = [compiler, *extension.get("extra_link_args", ()), *more_options, "-shared"]
        objects = compile_all([compiler, *options], [wrapper, *extension["sources"]], folder)
        subprocess.run([*link, *objects, "-o", package / f"kernels/_{name}.abi3.so"], check=True)


def compile_all(command, sources, folder):
    def compile_one(number, source):
        output = folder / f"{number}.o"
        subprocess.run([*command, "-c", source, "-o", output], cwd=folder, check=True)
        return output

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(compile_one, range(len(sources)), sources))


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
