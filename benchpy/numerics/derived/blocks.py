"""An elementwise rule takes several passes, which are far quicker on blocks in the cache."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from benchpy.tensors.dtypes import Array

_BLOCK_ELEMENTS = 15_000


def blockwise(formula: Callable[..., Any], y: Array, *operands: Array) -> Array:
    """Return formula(y, *operands) in float64. Complex numbers count by their magnitudes."""
    result = np.empty(y.shape)
    for index in _blocks(y.shape):
        result[index or ...] = formula(*(_part(each, index) for each in (y, *operands)))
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
    return np.abs(array) if array.dtype.kind == "c" else array.astype(np.float64, copy=False)
