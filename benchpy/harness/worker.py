"""The module that a supervisor starts. With `native@PYTHON` that supervisor belongs to another
version of benchpy, so this name must not change. The worker itself is `benchpy.app.worker`."""

from runpy import run_module

run_module("benchpy.app.worker", run_name="__main__")
