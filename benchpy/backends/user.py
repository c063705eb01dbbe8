"""A user's FILE.py: one function per driver, declared or not, or else a `prepare`."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    SOURCE_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    SourceFileLoader,
)
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from benchpy.backend_names import users_file
from benchpy.backends import USER_MODULE
from benchpy.backends.plain.file import DeclaredKernels
from benchpy.backends.protocol import Backend, Context, Plan, no_gpu
from benchpy.devices import cuda
from benchpy.drivers import DRIVERS
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, Unsupported, users_traceback
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array

_STDLIB = Path(os.__file__).parent
# A worker loads one back end.
_argument: str | None = None


def backend_argument() -> str | None:
    """In the file of `--backend=FILE.py@TEXT`, that text. None if there is none."""
    return _argument


def load(name: str, isa: str) -> Backend:
    global _argument
    path, _argument = users_file(name)
    if _argument == "":
        raise InputError("no text follows the @")
    module = _import(Path(path))
    kernels = DeclaredKernels(module)
    prepare_other = getattr(module, "prepare", None) or partial(_bind_function, module, kernels)

    def prepare(problem: Problem, inputs: Tensors, context: Context) -> Plan:
        if problem.driver in kernels:
            return kernels.prepare(problem, context)
        return prepare_other(problem, inputs, context)

    find_gpu = getattr(module, "find_gpu", cuda.find_gpu if kernels.uses_torch else no_gpu)
    return Backend(name, prepare, find_gpu, declarations=kernels.declarations)


class _FixedTensors(dict[str, Array]):
    def __setitem__(self, name: str, value: Array) -> None:
        # `tensors[name] += x` stores the same array again.
        if name in self and value is not self[name]:
            raise TypeError(f'write into the tensor instead: tensors["{name}"][...] = values')
        super().__setitem__(name, value)


class _SourceLoader(SourceFileLoader):
    """Cached bytecode would hide an edit that keeps the file's size and its time in seconds."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


def _finder_without_bytecode(users_folder: Path, folder: str) -> FileFinder:
    """A path hook for the user's own modules. ImportError leaves a folder to Python's hook."""
    path = Path(folder)
    is_installed = {"site-packages", "dist-packages"} & {*path.parts} or path.is_relative_to(
        _STDLIB
    )
    if is_installed or not path.is_relative_to(users_folder) or not path.is_dir():
        raise ImportError
    return FileFinder(
        folder, (ExtensionFileLoader, EXTENSION_SUFFIXES), (_SourceLoader, SOURCE_SUFFIXES)
    )


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError("no such file")
    spec = spec_from_file_location(USER_MODULE, path.resolve())
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    sys.path_hooks.insert(0, partial(_finder_without_bytecode, path.resolve().parent))
    sys.path_importer_cache.pop(sys.path[-1], None)
    try:
        _SourceLoader(spec.name, str(path.resolve())).exec_module(module)
    except (Exception, SystemExit) as error:
        raise InputError(f"importing it failed:\n{users_traceback(error)}") from error
    return module


def _bind_function(
    module: ModuleType, kernels: DeclaredKernels, problem: Problem, _: Tensors, context: Context
) -> Plan:
    function: Callable[..., object] | None = getattr(module, problem.driver, None)
    if not callable(function):
        reason = f"the file has no function {problem.driver}"
        if others := [name for name in kernels.declarations if name not in DRIVERS]:
            reason += f", only {', '.join(others)}; a kernel has the name of its driver or op"
        raise Unsupported(reason)
    if context.engine != "cpu" and not hasattr(module, "find_gpu"):
        raise Unsupported(f"the function {problem.driver} runs on the CPU only")
    placed = {name: context.unpacked(name) for name in problem.tensors()}
    if any(tensor.layout.is_blocked for tensor in placed.values()):
        raise Unsupported("a blocked layout is no numpy view; define prepare to take it")
    tensors = _FixedTensors({name: tensor.logical() for name, tensor in placed.items()})
    return Plan(problem.driver, partial(function, problem, tensors), context.outputs)
