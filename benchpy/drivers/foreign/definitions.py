"""A problem of FlashInfer-Bench or SOL-ExecBench: a definition with one of its workloads."""

import linecache
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from importlib import import_module
from math import prod
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from benchpy.drivers.foreign import forms, random_inputs
from benchpy.drivers.foreign.problem import ForeignProblem, torch_seed
from benchpy.drivers.foreign.records import Definition, Source, Workload
from benchpy.drivers.functions.arguments import Arguments
from benchpy.drivers.functions.example import Example
from benchpy.drivers.functions.problem import ReferenceFailed
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import fills


class WorkloadProblem(ForeignProblem):
    definition: Definition
    workload: Workload
    # The file of that workload; empty if it is made up.
    workloads: str

    @property
    def axes(self) -> dict[str, int]:
        return dict(self.shape.items)

    @property
    def result_types(self) -> Mapping[str, str]:
        return {name: each.dtype for name, each in self.definition.outputs.items()}

    def baseline(self, device: str) -> Callable[..., Any]:
        run: Callable[..., Any] = self._module.run
        return run

    @cached_property
    def example(self) -> Example:
        definition, run = self.definition, self.baseline("cpu")
        for name, each in (definition.inputs | definition.outputs).items():
            if each.dtype.startswith("float4"):
                raise ReferenceFailed(
                    f"{name} has the type {each.dtype}, which PyTorch only stores"
                )

        @lru_cache(maxsize=2)
        def draw(seed: int) -> Tensors:
            return first.values if seed == 0 else Arguments(run, self._inputs(seed), {}).values

        first, names = Arguments(run, self._inputs(0), {}), list(definition.outputs)
        shapes = {name: values.shape for name, values in first.values.items()}
        kept = frozenset(n for n, x in shapes.items() if random_inputs.is_causal_mask(n, x))
        if not definition.custom_inputs_entrypoint:
            return Example(run, first, "torch", kept, draw, result_names=names)
        kept |= forms.tables(first.values, draw(1))
        return Example(run, first, "torch", kept, draw, forms.of_matrices(first.values), names)

    def input_counts(self) -> Mapping[str, int]:
        return {name: prod(shape) for name, shape in shapes_of(self.definition, self.axes).items()}

    def own_words(self) -> list[str]:
        words = [f"--workloads={self.workloads}", f"--workload={self.workload.uuid}"]
        return words if self.workloads else []

    def warnings(self) -> list[str]:
        if not self.workloads:
            return ["no workload was found, so the inputs are made up"]
        stored = {n: x for n, x in self.workload.inputs.items() if x.type == "safetensors"}
        if not (lost := [name for name, each in stored.items() if not self._file_of(each)]):
            return []
        cause = (
            "the sizes have changed" if self._is_resized else f"{stored[lost[0]].path} is absent"
        )
        return [f"made up {', '.join(lost)}, because {cause}"]

    @cached_property
    def _module(self) -> ModuleType:
        name, source = f"<the reference of {self.definition.name}>", self.definition.reference
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        module = ModuleType("benchpy_definition")
        exec(compile(source, name, "exec", dont_inherit=True), vars(module))
        return module

    @property
    def _is_resized(self) -> bool:
        own = {name: x.value for name, x in self.definition.axes.items() if x.type == "const"}
        return any(self.axes.get(n, x) != x for n, x in (own | self.workload.axes).items())

    def _file_of(self, source: Source) -> Path | None:
        """Its path starts at the data set's root, which is some folder above the workloads."""
        if source.type != "safetensors" or self._is_resized:
            return None
        folders = (*Path(self.workloads).resolve().parents, *Path(self.path).resolve().parents)
        return next(filter(Path.is_file, (x / source.path for x in (*folders, Path()))), None)

    def _inputs(self, seed: int) -> list[Any]:
        definition, sources = self.definition, self.workload.inputs
        shapes = shapes_of(definition, self.axes)
        found: dict[str, Any] = {n: x.value for n, x in sources.items() if x.type == "scalar"}
        if entry := definition.custom_inputs_entrypoint:
            torch.manual_seed(torch_seed(seed))
            found = getattr(self._module, entry)(self.axes | found, torch.device("cpu")) | found
        for name, operand in definition.inputs.items():
            if name in sources and (file := self._file_of(sources[name])):
                with import_module("safetensors").safe_open(file, "pt") as tensors:
                    stored = tensors.get_tensor(sources[name].tensor_key)
                found[name] = stored.item() if operand.shape is None else stored
                if operand.shape is not None and stored.shape != shapes[name]:
                    raise ReferenceFailed(f"{name} in {file} lacks the shape {shapes[name]}")
            elif name not in found:
                found[name] = self._random(name, shapes, seed)
        return [found[name] for name in definition.inputs]

    def _random(self, name: str, shapes: random_inputs.Shapes, seed: int) -> Any:
        dtype, rng = self.definition.inputs[name].dtype, fills.generator(seed, 0, name)
        if name not in shapes:
            return random_inputs.scalar(name, dtype, shapes)
        if "float" in dtype:
            values = random_inputs.floats(rng, name, shapes[name], dtype)
        else:
            constraints = self.definition.constraints or ()
            values = random_inputs.integers(rng, name, dtype, shapes, self.axes, constraints, seed)
        return torch.from_numpy(values).to(getattr(torch, dtype))


def shapes_of(definition: Definition, axes: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """Of the inputs that are tensors."""
    return {
        name: tuple(axes[axis] if axis in axes else int(axis) for axis in map(str, each.shape))
        for name, each in definition.inputs.items()
        if each.shape is not None
    }
