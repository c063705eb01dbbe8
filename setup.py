"""Finds the packages and adds the C code. Everything else is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from runpy import run_path
from typing import Any

from setuptools import find_packages, setup
from setuptools.command.build_ext import build_ext

BUILD = "benchpy/kernels/build.py"
# These folders stand beside benchpy/, and are installed inside it.
ADOPTED = ("reference", "inputs")


class BuildOnEveryCore(build_ext):
    """setuptools compiles the sources of a module one after the other."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                return list(pool.map(lambda each: compile_in_turn([each], **options)[0], sources))

        self.compiler.compile = compile_at_once
        super().build_extensions()


isas = run_path(BUILD)["buildable"]()
if os.environ.get("BENCHPY_ON_DEMAND"):  # The Makefile sets it; see kernels/on_demand.py.
    Path(BUILD).with_name("on_demand.txt").write_text(" ".join(isas))
    isas = []

setup(
    packages=[
        *find_packages(include=["benchpy", "benchpy.*"]),
        *(f"benchpy.{name}" for name in find_packages(include=[f"{top}*" for top in ADOPTED])),
    ],
    package_dir={"benchpy": "benchpy"} | {f"benchpy.{top}": top for top in ADOPTED},
    cffi_modules=[f"{BUILD}:{name}" for name in ("runtime", *isas)],
    cmdclass={"build_ext": BuildOnEveryCore},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
