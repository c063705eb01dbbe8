"""A user's FILE.py: one function per driver, or a `prepare` like the bundled back ends'."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from benchpy.backends.protocol import Backend, Context, Plan, no_gpu
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, Unsupported, users_traceback
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array


def load(path: str, isa: str) -> Backend:
    module = _import(Path(path))
    prepare = getattr(module, "prepare", None) or partial(_bind_function, module)
    return Backend(path, prepare, getattr(module, "find_gpu", no_gpu))


class _FixedTensors(dict[str, Array]):
    def __setitem__(self, name: str, value: Array) -> None:
        # `tensors[name] += x` stores the same array again.
        if name in self and value is not self[name]:
            raise TypeError(f'write into the tensor instead: tensors["{name}"][...] = values')
        super().__setitem__(name, value)


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError("no such file")
    # A name of its own, so that a file called numpy.py or pool.py hides nothing.
    spec = spec_from_file_location("benchpy_user_backend", path.resolve())
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    try:
        # Cached bytecode would hide an edit that keeps the file's size and second.
        exec(compile(path.read_bytes(), str(path.resolve()), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"importing it failed:\n{users_traceback(error)}") from error
    return module


def _bind_function(module: ModuleType, problem: Problem, _: Tensors, context: Context) -> Plan:
    function: Callable[..., object] | None = getattr(module, problem.driver, None)
    if not callable(function):
        raise Unsupported(f"the file has no function {problem.driver}")
    placed = {name: context.tensor(name) for name in problem.tensors()}
    if any(tensor.layout.is_blocked for tensor in placed.values()):
        raise Unsupported("a blocked layout is no numpy view; define prepare to take it")
    tensors = _FixedTensors({name: tensor.logical() for name, tensor in placed.items()})
    return Plan(problem.driver, partial(function, problem, tensors), context.outputs)
