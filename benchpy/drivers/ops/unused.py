"""Finds the parts of an op's inputs that its reference ignores, and puts telling values there.

Lengths, indices and masks suggest which parts those are. The reference has the last word: a part
is unused if its results stay the same.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from itertools import islice

import numpy as np

from benchpy.numerics.expectation import Tensors
from benchpy.tensors import fills
from benchpy.tensors.dtypes import Array, is_integer
from benchpy.tensors.spec import TensorSpec

Specs = Mapping[str, TensorSpec]
# Each guess costs a run of the reference.
_MOST_GUESSES = 16


def may_have_unused(specs: Specs) -> bool:
    return any(is_integer(each.dtype) or _is_square(each) for each in specs.values())


def with_unused(
    specs: Specs,
    made: Container[str],
    results: Callable[[Tensors], Tensors],
    size: float,
    drawn: Tensors,
) -> Tensors:
    """The inputs in `specs` that have unused parts, with values of this size there, or NaN."""
    inputs, before = dict(drawn), results(drawn)
    for name, spec in specs.items():
        if is_integer(spec.dtype) or name in made:
            continue
        telling = size * fills.signs(np.random.default_rng(0), spec.shape)
        guesses = (each for each in _guesses(spec, specs, drawn) if each.any() and not each.all())
        for guess in islice(guesses, _MOST_GUESSES):
            changed = inputs | {name: np.where(guess, telling, inputs[name])}
            after = results(changed)
            if all(np.array_equal(x, after[n], equal_nan=True) for n, x in before.items()):
                inputs = changed
    return {name: inputs[name] for name in specs if inputs[name] is not drawn[name]}


def _guesses(spec: TensorSpec, specs: Specs, drawn: Tensors) -> Iterator[Array]:
    """Each broadcasts against the input."""
    positions = np.indices(spec.shape, sparse=True)
    if _is_square(spec):
        yield from (positions[-1] > positions[-2], positions[-1] < positions[-2])
    for name in (
        name for name, each in specs.items() if is_integer(each.dtype) and drawn[name].size
    ):
        numbers, aligned = drawn[name], _aligned(drawn[name], specs[name], spec)
        if aligned is not None and numbers.max() <= 1:
            yield from (aligned == 0, aligned != 0)
        for axis, along in enumerate(positions):
            if numbers.max() > along.size:
                continue
            if aligned is not None and aligned.shape[axis] == 1:
                yield from (along >= aligned, along > aligned, along < aligned)
            yield ~np.isin(along, numbers)


def _aligned(numbers: Array, own: TensorSpec, spec: TensorSpec) -> Array | None:
    """With the input's axes; None unless that has all of their own, in the same order."""
    left, shape = list(own.axis_names), []
    for name, size in zip(spec.axis_names, spec.shape, strict=True):
        is_next = left[:1] == [name]
        shape.append(size if is_next else 1)
        left = left[is_next:]
    return None if left else numbers.reshape(shape)


def _is_square(spec: TensorSpec) -> bool:
    return len(spec.shape) > 1 and spec.axis_names[-1] == spec.axis_names[-2]
