"""Adds the C kernels; everything else is in pyproject.toml."""

from copy import copy
from runpy import run_path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

BUILD = "benchpy/kernels/build.py"


class BuildApart(build_ext):
    """The modules share their sources, so each needs its own folder to build in parallel."""

    def build_extension(self, ext: Extension) -> None:
        apart = copy(self)
        apart.build_temp = f"{self.build_temp}/{ext.name}"
        build_ext.build_extension(apart, ext)


setup(
    cffi_modules=[f"{BUILD}:{isa}" for isa in run_path(BUILD)["buildable"]()],
    cmdclass={"build_ext": BuildApart},
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": "3"}},
)
