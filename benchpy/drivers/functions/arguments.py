"""The arrays among a call's arguments, which become a problem's tensors, and its results."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchpy.errors import InputError, quoted, suggestion
from benchpy.numerics.derived import formats
from benchpy.numerics.derived.trees import leaves, mapped, named
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_packed
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Role, TensorSpec
from benchpy.tensors.torch_arrays import from_numpy, is_tensor, to_numpy

# The harness's type for each of numpy's names.
TYPES = {each.numpy_name: name for name, each in DATA_TYPES.items() if not is_packed(name)}


@dataclass(frozen=True)
class Slot:
    """An array argument. Its tensor has one element along an axis that the argument repeats."""

    name: str
    spec: TensorSpec
    shape: tuple[int, ...]
    # The axes with negative strides.
    reversed_axes: tuple[int, ...]
    # Empty for a numpy array.
    device: str

    def view(self, values: Any) -> Any:
        """The argument, from its tensor. That is a numpy array, or is on its device already."""
        if not self.device:
            values = np.flip(values, self.reversed_axes) if self.reversed_axes else values
            return values if values.shape == self.shape else np.broadcast_to(values, self.shape)
        values = values if is_tensor(values) else from_numpy(values)
        return values if values.shape == self.shape else values.expand(self.shape)


class Arguments:
    """The example arguments of a call. An array that is passed twice is one tensor."""

    def __init__(
        self, function: Callable[..., Any], positional: Sequence[Any], keywords: Mapping[str, Any]
    ) -> None:
        self.slots: dict[str, Slot] = {}
        # Copies of the arrays.
        self.values: dict[str, Array] = {}
        self._by_identity: dict[int, Slot] = {}
        self._names = parameter_names(function, len(positional))
        self._positional = [self._with_slots(*x) for x in zip(self._names, positional, strict=True)]
        self._keywords = {name: self._with_slots(name, each) for name, each in keywords.items()}

    def bound(self, tensors: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments, with these tensors for the arrays."""
        views = {name: slot.view(tensors[name]) for name, slot in self.slots.items()}

        def argument(given: Any) -> Any:
            if isinstance(given, Slot):
                return views[given.name]
            return deepcopy(given) if _is_array(given) else given

        return mapped(argument, self._positional), mapped(argument, self._keywords)

    def tensors_in(self, chosen: Iterable[int | str], other_names: Sequence[str] = ()) -> set[str]:
        """The tensors in the arguments with these positions or names."""
        known: dict[object, Any] = dict(zip(other_names, self._positional, strict=False))
        known.update([*zip(self._names, self._positional, strict=True), *self._keywords.items()])
        known |= {
            n - x: each for n, each in enumerate(self._positional) for x in (0, len(self._names))
        }
        for each in (each for each in chosen if each not in known):
            hint = suggestion(str(each), [*self._names, *self._keywords])
            raise InputError(f"keep: there is no argument {quoted(each)}{hint}")
        return {x.name for each in chosen for x in leaves(known[each]) if isinstance(x, Slot)}

    def _with_slots(self, name: str, given: Any) -> Any:
        """An array of a type that the harness lacks stays, and each call gets a copy of it."""

        def slot(array: Any) -> Any:
            if not (_is_array(array) and formats.name_of(array.dtype) in TYPES):
                return array
            if is_tensor(array) and (array.is_sparse or array.is_nested):
                return array
            if id(array) not in self._by_identity:
                self._by_identity[id(array)] = self._add(self._free_name(name), array)
            return self._by_identity[id(array)]

        return mapped(slot, given)

    def _free_name(self, name: str) -> str:
        is_taken = name in self.slots or name == "dst" or name.startswith("result_")
        return f"{name}_argument_{len(self.slots)}" if is_taken else name

    def _add(self, name: str, array: Any) -> Slot:
        shape, is_torch = tuple(array.shape), is_tensor(array)
        strides = array.stride() if is_torch else [x // array.itemsize for x in array.strides]
        once = tuple(slice(None, None if each else 1) for each in strides)
        reversed_axes = tuple(axis for axis, each in enumerate(strides) if each < 0)
        values = to_numpy(array[once]) if is_torch else np.asarray(array)[(*once, ...)]
        values = np.array(np.flip(values, reversed_axes), order="C")
        steps = tuple(map(abs, strides))
        try:
            Layout.from_strides(steps, values.shape)
        except InputError:  # Windows that overlap become a dense array.
            steps = ()
        axis_names = tuple(f"axis {axis}" for axis in range(len(shape)))
        spec = TensorSpec(Role.INPUT, values.shape, TYPES[values.dtype.name], axis_names=axis_names)
        device = str(array.device) if is_torch else ""
        self.slots[name] = Slot(name, spec._replace(strides=steps), shape, reversed_axes, device)
        self.values[name] = values
        return self.slots[name]


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """Of so many positional arguments."""
    names = []
    with suppress(TypeError, ValueError):  # A built-in function has no signature.
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [x.name for x in parameters if x.kind < x.VAR_POSITIONAL]
    return [*names, *(f"argument_{n}" for n in range(len(names), count))][:count]


def results_of(returned: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """By name. A complex result becomes its two parts. `names` are for results that have none."""
    found = {} if returned is None else named(returned)
    if len(names) == len(found) and not isinstance(returned, dict):
        found = dict(zip(names, found.values(), strict=True))
    for name, each in list(found.items()):
        if hasattr(each, "dtype") and formats.is_complex(formats.name_of(each.dtype)):
            del found[name]
            found |= {f"{name}.real": each.real, f"{name}.imag": each.imag}
    return found


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_tensor(value)
