"""The declared kernels of a user's file."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import FunctionType, ModuleType
from typing import NamedTuple

from benchpy.backends.plain import call, parameters
from benchpy.backends.plain.arrays import NumpyArrays
from benchpy.backends.plain.declaration import NOT_WHERE, Declaration, declaration_of
from benchpy.backends.plain.kernel import Kernel
from benchpy.backends.plain.support import Support
from benchpy.backends.protocol import Context, KernelMistake, Plan
from benchpy.drivers import DRIVERS
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, Unsupported


class _Declared(NamedTuple):
    kernel: Kernel
    declaration: Declaration
    arrays: type[NumpyArrays]


class DeclaredKernels:
    def __init__(self, module: ModuleType) -> None:
        """Raises InputError for a mistake. Those about an op wait for its first problem."""
        self._by_name: dict[str, list[_Declared]] = {}
        self._supports: dict[type[Problem], list[Support]] = {}
        for name, value in list(vars(module).items()):
            if isinstance(value, Kernel):
                self._by_name[name] = [_declared(name, each) for each in value.alternatives]
                if name in DRIVERS:
                    self._resolve(DRIVERS[name])
            elif name in DRIVERS and (inner := _wrapped_kernel(value)):
                raise InputError(
                    f"{inner.place}: {name}: @benchpy.kernel must be the top decorator"
                )

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    @property
    def declarations(self) -> dict[str, list[Declaration]]:
        return {name: [each.declaration for each in found] for name, found in self._by_name.items()}

    @property
    def uses_torch(self) -> bool:
        return any(
            each.kernel.arrays == "torch" for found in self._by_name.values() for each in found
        )

    def prepare(self, problem: Problem, context: Context) -> Plan:
        """Bind the first kernel of the driver's name that supports the problem."""
        driver, reasons = type(problem), []
        if driver not in self._supports:
            try:
                self._resolve(driver, problem)
            except InputError as error:
                raise KernelMistake(str(error)) from None
        candidates = zip(self._by_name[problem.driver], self._supports[driver], strict=True)
        for (kernel, declaration, arrays), support in candidates:
            if reason := support.why_not(problem):
                reasons.append(reason)
            elif kernel.where and not kernel.where(problem):
                reasons.append(NOT_WHERE)
            else:
                given = arrays(problem, context, support.preferred_tag)
                return call.plan(kernel, declaration, problem, context, given)
        raise Unsupported("; ".join(dict.fromkeys(reasons)))

    def _resolve(self, driver: type[Problem], *examples: Problem) -> None:
        supports = []
        for kernel, declaration, _ in self._by_name[driver.driver]:
            with _blaming(driver.driver, kernel):
                supports.append(Support(driver, declaration))
                parameters.require_known(driver, declaration, *examples)
        self._supports[driver] = supports


def _declared(name: str, kernel: Kernel) -> _Declared:
    with _blaming(name, kernel):
        declaration = declaration_of(kernel)
        if kernel.arrays == "numpy":
            return _Declared(kernel, declaration, NumpyArrays)
        try:
            import_module("torch")
        except (ImportError, OSError) as error:
            raise InputError(f"PyTorch was not found ({error}); run `pip install torch`") from None
    from benchpy.backends.plain.torch_arrays import TorchArrays

    return _Declared(kernel, declaration, TorchArrays)


def _wrapped_kernel(value: object) -> Kernel | None:
    if isinstance(value, FunctionType):
        value = inspect.unwrap(value, stop=lambda each: isinstance(each, Kernel))
    return value if isinstance(value, Kernel) else None


@contextmanager
def _blaming(name: str, kernel: Kernel) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{kernel.place}: {name}: {error}") from None
