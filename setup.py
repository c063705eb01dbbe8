"""Adds the C kernels; everything else is in pyproject.toml."""

from runpy import run_path

from setuptools import setup

BUILD = "benchpy/kernels/build.py"

setup(
    cffi_modules=[f"{BUILD}:{isa}" for isa in run_path(BUILD)["buildable"]()],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
