"""A function that takes an example's arguments, as the kernel of that example's problem."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from benchpy.backends.plain.arrays import as_numpy, is_array
from benchpy.backends.protocol import CHANGED_ARGUMENT, Context, KernelMistake, Plan
from benchpy.devices.clock import perf_counter
from benchpy.drivers.functions.arguments import TYPES, results_of
from benchpy.drivers.functions.problem import FunctionProblem, held_as
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array, numpy_type
from benchpy.tensors.spec import Role
from benchpy.tensors.torch_arrays import from_numpy, is_tensor


def plan(
    function: Callable[..., Any],
    problem: FunctionProblem,
    context: Context,
    place: Callable[[str], Any],
    takes_outputs: bool = False,
) -> Plan:
    """`place` is the context's method that puts a tensor where it belongs.

    A function that `takes_outputs` gets them after its inputs, and writes them.
    """
    example, specs = problem.example, problem.tensors()
    slots, written = example.arguments.slots, example.facts.written
    tensors = {name: place(name).logical() for name in slots}
    devices = {name: x.device for name, x in slots.items() if x.device not in ("", "cpu")}
    copies = _DeviceCopies({name: tensors[name] for name in devices}, devices)
    positional, keywords = example.arguments.bound(tensors | copies.tensors)
    results = [name for name, spec in specs.items() if spec.role is Role.OUTPUT]
    if takes_outputs:
        given = (place(name).logical() for name in results)
        positional += [each if is_tensor(each) else from_numpy(each) for each in given]
    latest = [None]

    def run() -> None:
        latest[0] = None  # So that the allocator can use the previous result's memory again.
        latest[0] = function(*positional, **keywords)

    def outputs() -> Tensors:
        copies.require_unchanged(but=written)
        returned = {} if takes_outputs else results_of(latest[0], example.result_names)
        found = {name: _as_array(name, each) for name, each in returned.items()}
        found |= {name: as_numpy(copies.tensors[name]) for name in written if name in devices}
        return {**context.outputs(), **found}

    def time_calls(calls: int) -> float:
        start = perf_counter()
        for _ in range(calls):
            run()
        copies.synchronize()
        return perf_counter() - start

    if devices:
        return Plan("function", run, outputs, copies.reload, time_calls)
    return Plan("function", run, outputs)


def _as_array(name: str, value: Any) -> Array:
    """A subclass of a tensor could do its work later, outside the timed call."""
    if not (is_array(value) or type(value) in (bool, int, float)):
        raise KernelMistake(
            f"the kernel returned {name} as {type(value).__name__}, "
            "not as a numpy array or a plain torch tensor"
        )
    array = as_numpy(value) if is_array(value) else np.asarray(value)
    return (
        array if array.dtype.name in TYPES else array.astype(numpy_type(held_as(array.dtype.name)))
    )


class _DeviceCopies:
    """The arguments that the caller has on a device. Any that PyTorch knows will do."""

    def __init__(self, arrays: Mapping[str, Array], devices: Mapping[str, str]) -> None:
        self._sources = {name: from_numpy(each) for name, each in arrays.items()}
        self.tensors = {
            name: each.new_empty_strided(each.shape, each.stride(), device=devices[name])
            for name, each in self._sources.items()
        }
        self.reload()

    def reload(self) -> None:
        self._before = {n: x.copy_(self._sources[n]).clone() for n, x in self.tensors.items()}
        self.synchronize()

    def synchronize(self) -> None:
        for device in {each.device for each in self.tensors.values()}:
            import_module("torch").get_device_module(device).synchronize(device)

    def require_unchanged(self, but: list[str]) -> None:
        self.synchronize()
        for name in (name for name in self.tensors if name not in but):
            now, before = self.tensors[name], self._before[name]
            if ((now != before) & ~(now.isnan() & before.isnan())).any():
                raise KernelMistake(CHANGED_ARGUMENT.format(name))
