"""Adds the C kernels; everything else is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from runpy import run_path
from typing import Any

from setuptools import setup
from setuptools.command.build_ext import build_ext

BUILD = "benchpy/kernels/build.py"


class BuildOnEveryCore(build_ext):
    """setuptools compiles the sources of a module one after the other."""

    def build_extensions(self) -> None:
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                return list(pool.map(lambda each: compile_in_turn([each], **options)[0], sources))

        self.compiler.compile = compile_at_once
        super().build_extensions()


setup(
    cffi_modules=[f"{BUILD}:{isa}" for isa in run_path(BUILD)["buildable"]()],
    cmdclass={"build_ext": BuildOnEveryCore},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
