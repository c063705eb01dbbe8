"""A net's layers, how they must fit together, and the passes that make up a step."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from benchpy.drivers.base.outputs import epilogue_steps
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.base.shapes import Dimensions
from benchpy.errors import InputError, quoted
from benchpy.grammar.options import option_text
from benchpy.tensors.spec import Role, TensorSpec


class Layer(NamedTuple):
    problem: Problem
    # Whether it names no layout, and so takes its input in whatever layout that has.
    takes_any_layout: bool
    # Its file and line.
    place: str = ""

    def __str__(self) -> str:
        return f"{self.problem.driver} {quoted(self.problem.shape)} ({self.place})"

    def spec(self, name: str) -> TensorSpec:
        return self.problem.tensors()[name]

    @property
    def has_parameters(self) -> bool:
        return bool(self.problem.parameter_pass())

    @property
    def only_infers(self) -> bool:
        return option_text(self.problem, "dir") == "FWD_I"


class Pass(NamedTuple):
    """A layer's forward problem, or one that takes gradients back through it."""

    layer: int
    problem: Problem
    is_backward: bool = False


def passes(layers: Sequence[Layer]) -> list[Pass]:
    """Gradients flow back until they meet a layer that only infers. They go no further than the
    first parameters that they reach, unless the whole net has none."""
    found = [Pass(number, each.problem) for number, each in enumerate(layers)]
    start = max((n + 1 for n, each in enumerate(layers) if each.only_infers), default=0)
    first = next((n for n in range(start, len(layers)) if layers[n].has_parameters), None)
    if first is None and start:
        return found
    for number in reversed(range(first or 0, len(layers))):
        problem = layers[number].problem
        if epilogue_steps(problem):
            raise InputError(
                f"no gradient flows through the post-ops or scales of {layers[number]}; "
                "make each post-op a layer, or infer with --dir=FWD_I"
            )
        gradients = [problem.parameter_pass()]
        if number != first and not (gradients[0] and "diff_src" in gradients[0].tensors()):
            gradients.append(problem.data_pass())
        found += [Pass(number, each, True) for each in gradients if each]
    return found


def require_chain(layers: Sequence[Layer]) -> None:
    """Raise InputError unless each layer can take the output of the one before it."""
    for layer in layers:
        if reason := _why_no_layer(layer.problem):
            raise InputError(f"{layer} cannot be a layer: {reason}")
    for first, second in pairwise(layers):
        given, taken = first.spec("dst"), second.spec("src")
        if not _reshapes(given.shape, taken.shape):
            sizes = [Dimensions(each.shape) for each in (given, taken)]
            raise InputError(f"{first} gives {sizes[0]}, but {second} takes {sizes[1]}")
        if given.dtype != taken.dtype:
            raise InputError(
                f"{first} gives {given.dtype}, but {second} takes {taken.dtype}; "
                "put a --reorder between them"
            )


def _why_no_layer(problem: Problem) -> str:
    specs = problem.tensors()
    if not problem.is_forward:
        return "a net lists forward passes only, and the backward ones follow from them"
    if "src" not in specs:
        return "it has several inputs, and a net is a chain"
    if any(spec.overwrites or spec.role is Role.ACCUMULATOR for spec in specs.values()):
        return "--inplace and the sum post-op overwrite what the next step needs"
    if any(spec.strides for spec in specs.values()):
        return "a net takes tags, not --strides"
    return ""


def _reshapes(given: tuple[int, ...], taken: tuple[int, ...]) -> bool:
    """Whether the shapes are equal, or the second flattens each image of the first into a row."""
    is_flat = taken[:2] == (given[0], prod(given[1:])) and prod(taken[2:]) == 1
    return given == taken or is_flat
