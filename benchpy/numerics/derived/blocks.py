"""An elementwise rule takes several passes, which are far quicker on blocks in the cache."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from benchpy.numerics.derived.estimate import Estimate
from benchpy.tensors.dtypes import Array

_BLOCK_ELEMENTS = 15_000


def blockwise(rule: Callable[..., Any], y: Array, operands: Sequence[Estimate]) -> Array:
    """Return rule(y, *operands), computed in float64, with the shape and the layout of y."""
    result = np.empty_like(y, np.float64)
    for index in _blocks(y.shape):
        parts = (
            Estimate(
                _part(x.values, index), None if x.variance is None else _part(x.variance, index)
            )
            for x in operands
        )
        result[index or ...] = rule(_part(y, index), *parts)
    return result


def _blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """A slice for each axis; or none at all, if the tensor is a single block."""
    if prod(shape) <= _BLOCK_ELEMENTS:
        yield ()
        return
    axis = next(n for n in range(len(shape)) if prod(shape[n + 1 :]) <= _BLOCK_ELEMENTS)
    step, whole = _BLOCK_ELEMENTS // prod(shape[axis + 1 :]), [slice(None)] * len(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for first in range(0, shape[axis], step):
            yield (*(slice(n, n + 1) for n in outer), slice(first, first + step), *whole)


def _part(array: Array, index: tuple[slice, ...]) -> Array:
    """An operand broadcasts along the axes that it lacks, and along those of size 1."""
    if index and array.ndim:
        own = index[-array.ndim :]
        if 1 in array.shape:
            own = tuple(
                slice(None) if n == 1 else each for n, each in zip(array.shape, own, strict=True)
            )
        array = array[own]
    return array.astype(np.float64, copy=False)
