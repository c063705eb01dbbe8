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
    warnings = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"]
    command = [compiler, *options, *warnings, "-fopenmp", "-shared", "-fPIC", f"-I{python_headers}"]
    for name, sources in (("runtime", "runtime"), (isa, "cpu")):
        sources, wrapper = package / "kernels" / sources, folder / f"{name}.c"
        with chdir(ROOT):
            BUILD[name]().emit_c_code(str(wrapper))
        output = package / f"kernels/_{name}.abi3.so"
        files = [wrapper, *sources.rglob("*.c")]
        subprocess.run([*command, f"-I{sources}", *files, "-o", output], check=True)
