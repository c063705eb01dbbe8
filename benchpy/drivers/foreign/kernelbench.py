"""A problem of KernelBench: a Python file with `Model`, `get_init_inputs` and `get_inputs`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from benchpy.drivers.foreign import forms, modules, shrinking
from benchpy.drivers.foreign.problem import ForeignProblem, NamedSizes, torch_seed
from benchpy.drivers.functions.arguments import Arguments
from benchpy.drivers.functions.example import Example
from benchpy.drivers.ops.calling import blaming
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.numerics.derived.trees import leaves, mapped
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import DATA_TYPES

# As in KernelBench, both models draw their weights from this seed.
_MODEL_SEED = 42
# A result may have this many times the elements of an input before sizes shrink for its sake.
_RESULT_ALLOWANCE = 4


class _Counts(NamedTuple):
    inputs: list[int]
    weights: list[int]
    # None if the model does not run without values.
    results: list[int] | None


class ModelProblem(ForeignProblem):
    dt: str = "f32"

    @cached_property
    def module(self) -> ModuleType:
        return _module(self.path, dict(self.changed))

    def built(self, model: Callable[..., Any], device: str = "cpu") -> Any:
        """An instance of `Model` or of `ModelNew`."""
        torch.manual_seed(_MODEL_SEED)
        arguments = self.module.get_init_inputs()
        torch.manual_seed(_MODEL_SEED)
        return model(*arguments).to(device, self._dtype)

    def baseline(self, device: str) -> Callable[..., Any]:
        model: Callable[..., Any] = self.built(self.module.Model, device)
        return model

    def resized(self, name: str, value: Any) -> Any:
        """What a solution's file gets for a size that it has copied from the problem's."""
        changed = dict(self.changed)
        is_copy = name in changed and _is_size(value) and value == sizes_of(self.path)[name]
        return changed[name] if is_copy else value

    @cached_property
    def example(self) -> Example:
        model = self.baseline("cpu")

        def arguments(seed: int) -> Arguments:
            torch.manual_seed(torch_seed(seed))
            given = mapped(self._typed, list(self.module.get_inputs()))
            return Arguments(model, given, {})

        @lru_cache(maxsize=2)
        def draw(seed: int) -> Tensors:
            return first.values if seed == 0 else arguments(seed).values

        first = arguments(0)
        kept = forms.tables(first.values, draw(1))
        return Example(model, first, "torch", kept, draw, forms.of_matrices(first.values))

    def input_counts(self) -> Mapping[str, int]:
        with self.blaming():
            counts = _counts(self.path, dict(self.changed), runs=False)
        return {f"input {n}": each for n, each in enumerate(counts.inputs)} | {
            "": sum(counts.weights)
        }

    def own_words(self) -> list[str]:
        return [f"--dt={self.dt}"] * (self.dt != "f32")

    @property
    def _dtype(self) -> Any:
        return getattr(torch, DATA_TYPES[self.dt].numpy_name)

    def _typed(self, given: Any) -> Any:
        """Labels and masks keep their types."""
        is_float = torch.is_tensor(given) and given.is_floating_point()
        return given.to("cpu", self._dtype) if is_float else given


class ModelFile:
    """Raises InputError with the place of a mistake."""

    def __init__(self, path: str) -> None:
        self.path = path
        with blaming(str(Path(path).resolve()), 1):
            try:
                module = modules.run(path, lambda _, value: value)
            except ModuleNotFoundError:  # Its rows say so.
                self.sizes: dict[str, Any] = {}
                return
            for name in ("Model", "get_init_inputs", "get_inputs"):
                if not callable(getattr(module, name, None)):
                    raise InputError(f"a problem of KernelBench defines {name}, and this does not")
        self.sizes = sizes_of(path)

    def problems(
        self, given: Mapping[str, Any], most: int | None, dt: str, attributes: Attributes
    ) -> list[ForeignProblem]:
        changed = {name: value for name, value in given.items() if name in self.sizes}
        shown = self.sizes | changed
        with suppress(Exception):  # Its row says why it does not run.
            changed = _shrunk(self.path, changed, most) if most else changed
            shown = _sizes_in(_module(self.path, changed))
        items = tuple((name, x) for name, x in shown.items() if _is_size(x) or name in changed)
        shape, path = NamedSizes(Path(self.path).stem, items), self.path
        found = ModelProblem(
            shape=shape, path=path, changed=tuple(changed.items()), dt=dt, attributes=attributes
        )
        return [found]


@lru_cache(maxsize=8)
def sizes_of(path: str) -> dict[str, Any]:
    return _sizes_in(_module(path, {}))


def _sizes_in(module: ModuleType) -> dict[str, Any]:
    """`--set` may also give a number that is no size."""
    values = ((name, x) for name, x in vars(module).items() if not name.startswith("_"))
    return {name: x for name, x in values if _is_size(x) or isinstance(x, bool | float)}


def _is_size(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(type(each) is int for each in value)
    return type(value) is int


def _module(path: str, changed: Mapping[str, Any]) -> ModuleType:
    return modules.run(path, changed.get)


def _counts(path: str, changed: Mapping[str, Any], runs: bool) -> _Counts:
    """Tensors on the meta device have shapes, but no memory."""

    def sizes(tensors: Any) -> list[int]:
        return [each.numel() for each in leaves(tensors) if torch.is_tensor(each)]

    with torch.device("meta"), torch.no_grad():
        try:
            module = _module(path, changed)
            inputs, model = module.get_inputs(), module.Model(*module.get_init_inputs())
        except (NotImplementedError, RuntimeError):  # It needs values, so it gets real tensors.
            with torch.device("cpu"):
                module = _module(path, changed)
                inputs, model = module.get_inputs(), module.Model(*module.get_init_inputs())
                runs = False
        results = sizes(model(*inputs)) if runs else None
    return _Counts(sizes(inputs), sizes([*model.parameters(), *model.buffers()]), results)


def _shrunk(path: str, given: Mapping[str, Any], most: int) -> dict[str, Any]:
    """Weights count as inputs. The sizes in a tuple or a list shrink one by one."""
    own = {n: x for n, x in sizes_of(path).items() if _is_size(x) and n not in given}
    own = {name: each for name, each in own.items() if name in modules.independent_names(path)}
    flat = {f"{name} {n}": x for name in own for n, x in enumerate(np.ravel(own[name]).tolist())}

    def changed_to(sizes: shrinking.Sizes) -> dict[str, Any]:
        found = dict(given)
        for name, old in own.items():
            new = [sizes[f"{name} {n}"] for n in range(np.size(old))]
            if (value := new[0] if isinstance(old, int) else type(old)(new)) != old:
                found[name] = value
        return found

    def counts(sizes: shrinking.Sizes) -> tuple[list[int], list[int]] | None:
        try:
            inputs, weights, results = _counts(path, changed_to(sizes), runs)
        except Exception:
            return None
        others = [*weights, *(-(-each // _RESULT_ALLOWANCE) for each in results or ())]
        return (inputs, others) if all(inputs) and all(others) else None

    runs = True
    runs = counts(flat) is not None
    return changed_to(shrinking.shrunk(flat, list(flat), counts, most))
