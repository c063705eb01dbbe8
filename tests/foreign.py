"""A copy of the package with one build of the kernels that this machine would not make itself."""

import runpy
import shutil
import subprocess
from contextlib import chdir

from support import ROOT

BUILD = runpy.run_path(ROOT / "benchpy/kernels/build.py")


def build_package(folder, isa, compiler, options, python_headers):
    package = folder / "benchpy"
    shutil.copytree(ROOT / "benchpy", package, ignore=shutil.ignore_patterns("*.so"))
    for name in ("reference", "inputs"):
        shutil.copytree(ROOT / name, package / name)
    sources, wrapper = package / "kernels/src", folder / "wrapper.c"
    with chdir(ROOT):
        BUILD["module"](isa).emit_c_code(str(wrapper))
    warnings = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"]
    command = [compiler, *options, *warnings, "-fopenmp", "-shared", "-fPIC"]
    command += [f"-I{sources}", f"-I{python_headers}", wrapper, *sources.glob("*.c")]
    subprocess.run([*command, "-o", package / f"kernels/_{isa}.abi3.so"], check=True)
