"""A tensor as lines: for each element of a reduction's result, the terms that go into it."""

from math import prod
from typing import NamedTuple

import numpy as np

from benchpy.tensors.dtypes import Array


class ReducedLines(NamedTuple):
    dims: tuple[int, ...]
    axes: tuple[int, ...]

    @property
    def number(self) -> int:
        return prod(self.dims[dim] for dim in self._kept)

    @property
    def length(self) -> int:
        return prod(self.dims[dim] for dim in self.axes)

    @property
    def chunk_axis(self) -> int:
        """The axis along which a reference splits the result. It has size 1 if that is a scalar."""
        return next((dim for dim in self._kept if self.dims[dim] != 1), 0)

    @property
    def chunk_sizes(self) -> tuple[int, int]:
        """The result's size along `chunk_axis`, and the terms behind each index."""
        count = 1 if self.chunk_axis in self.axes else self.dims[self.chunk_axis]
        return count, prod(self.dims) // max(1, count)

    def terms_of(self, tensor: Array, chunk: slice) -> Array:
        """The part of a tensor that goes into a chunk of the result."""
        if self.chunk_axis in self.axes:
            return tensor
        return tensor[(*[slice(None)] * self.chunk_axis, chunk)]

    def of(self, tensor: Array) -> Array:
        """Return a row for each line."""
        return tensor.transpose(*self._kept, *self.axes).reshape(-1, self.length)

    def as_tensor(self, lines: Array) -> Array:
        order = (*self._kept, *self.axes)
        permuted = lines.reshape([self.dims[dim] for dim in order])
        return np.ascontiguousarray(permuted.transpose(np.argsort(order)))

    @property
    def _kept(self) -> tuple[int, ...]:
        return tuple(dim for dim in range(len(self.dims)) if dim not in self.axes)
