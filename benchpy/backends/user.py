"""A user's FILE.py: one function per driver, or a `prepare` like the bundled back ends'."""

import sys
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import format_exception
from types import ModuleType

from benchpy.backends.protocol import Backend, Context, Plan
from benchpy.drivers.problem import Problem, Tensors
from benchpy.errors import InputError, Unsupported


def load(path: str, isa: str) -> Backend:
    module = _import(Path(path))
    return Backend(path, getattr(module, "prepare", None) or partial(_bind_function, module))


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError("no such file")
    # A name of its own, so that a file called numpy.py or pool.py hides nothing.
    spec = spec_from_file_location("benchpy_user_backend", path.resolve())
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [line for line in format_exception(error)[2:] if "<frozen importlib" not in line]
        raise InputError(f"importing it failed:\n{''.join(lines).rstrip()}") from error
    return module


def _bind_function(module: ModuleType, problem: Problem, _: Tensors, context: Context) -> Plan:
    function = getattr(module, problem.driver, None)
    if not callable(function):
        raise Unsupported(f"the file has no function {problem.driver}")
    placed = {name: context.tensor(name) for name in problem.tensors()}
    if any(tensor.layout.is_blocked for tensor in placed.values()):
        raise Unsupported("a blocked layout is no numpy view; define prepare to take it")
    tensors = {name: tensor.logical() for name, tensor in placed.items()}
    return Plan(problem.driver, partial(function, problem, tensors), context.outputs)
