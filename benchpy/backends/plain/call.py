"""Binds a kernel's parameters for one problem, and makes a plan of the call."""

from collections.abc import Callable
from functools import partial
from inspect import BoundArguments, Parameter

from benchpy.backends.plain import results
from benchpy.backends.plain.arrays import AnyArray, NumpyArrays, addresses, as_numpy, byte_strides
from benchpy.backends.plain.declaration import Declaration
from benchpy.backends.plain.kernel import Kernel
from benchpy.backends.plain.support import is_per_source, keyword_of, value_of
from benchpy.backends.protocol import Context, Plan, StridedPlan
from benchpy.drivers.base.multi_input import MultiInput
from benchpy.drivers.base.problem import Problem
from benchpy.grammar.options import options_of
from benchpy.numerics.expectation import Tensors


def plan(
    kernel: Kernel, declared: Declaration, problem: Problem, context: Context, arrays: NumpyArrays
) -> Plan:
    specs = problem.tensors()
    tensors = {
        name: arrays.tensor(name)
        for name, spec in specs.items()
        if name in declared.parameters
        or declared.is_numbered(name)
        or (declared.takes_rest and not spec.role.is_written)
    }
    call = _bound(kernel, declared, problem, tensors)
    outputs = _Outputs(problem, call, arrays, tensors)
    kind = StridedPlan if kernel.strided else Plan
    if outputs.returned:
        return kind(problem.driver, outputs.run, outputs.collect)
    return kind(problem.driver, call, context.outputs)


def _bound(
    kernel: Kernel, declared: Declaration, problem: Problem, tensors: dict[str, AnyArray]
) -> Callable[[], object]:
    offered = {"problem": problem, **_option_values(problem), **tensors}
    signature = kernel.signature()
    arguments = {name: offered[name] for name in declared.parameters if name in offered}
    others = {name: each for name, each in tensors.items() if name not in arguments}
    numbered = [others.pop(name) for name in list(others) if declared.is_numbered(name)]
    for name, parameter in signature.parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            arguments[name] = numbered
        elif parameter.kind is Parameter.VAR_KEYWORD:
            arguments[name] = others
    bound = BoundArguments(signature, arguments)
    bound.apply_defaults()
    return partial(kernel.function, *bound.args, **bound.kwargs)


def _option_values(problem: Problem) -> dict[str, object]:
    values = {}
    for option in options_of(type(problem)).values():
        value = value_of(problem, option)
        if isinstance(problem, MultiInput) and is_per_source(option):
            value = problem.for_each_source(option.name, value)
        values[keyword_of(option)] = value
    return values


class _Outputs:
    """Keeps what the latest call returned, and converts it when the harness asks for it."""

    def __init__(
        self,
        problem: Problem,
        call: Callable[[], object],
        arrays: NumpyArrays,
        given: dict[str, AnyArray],
    ) -> None:
        self._problem, self._call, self._arrays, self._given = problem, call, arrays, given
        self._specs, order = problem.tensors(), results.output_order(problem)
        self.returned = {name: self._specs[name] for name in order if name not in given}
        self._written = {name: given[name] for name in order if name in given}
        self._result: object = None
        # The returned outputs that the timed call must copy. The first call shows which they are.
        self._unfinished: list[str] | None = None

    def run(self) -> None:
        # The previous result goes first, so that the allocator can use its memory again.
        self._result = None
        self._result = self._call()
        if self._unfinished is None:
            self._unfinished = self._find_unfinished(self._named())
        if self._unfinished:
            self._result = named = self._named()
            for name in self._unfinished:
                self._arrays.write(name, named[name])
                named[name] = self._arrays.tensor(name)

    def collect(self) -> Tensors:
        named = self._named() if self.returned else {}
        self._unfinished = list({*(self._unfinished or []), *self._find_unfinished(named)})
        outputs = self._written | named
        return {name: as_numpy(each) for name, each in outputs.items()}

    def _named(self) -> dict[str, AnyArray]:
        specs = self.returned
        if self._result is None and all(each.overwrites in self._given for each in specs.values()):
            return {name: self._given[spec.overwrites] for name, spec in specs.items()}
        return results.named(self._result, specs)

    def _find_unfinished(self, named: dict[str, AnyArray]) -> list[str]:
        return [name for name, values in named.items() if self._is_unfinished(name, values)]

    def _is_unfinished(self, name: str, values: AnyArray) -> bool:
        """Whether a copy would do the kernel's work.

        That is so for a view of an input, a broadcast, and a reorder into another layout.
        """
        own, strides = addresses(values), byte_strides(values)
        if not own:
            return False
        if 0 in strides:
            return True
        if self._problem.driver == "reorder" and strides != byte_strides(self._arrays.tensor(name)):
            return True
        inputs = (each for n, each in self._given.items() if n != self._specs[name].overwrites)
        return any(own.start in addresses(each) for each in inputs)
