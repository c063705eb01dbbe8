"""Where each logical element of a tensor lies in a flat buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Self

import numpy as np

from benchpy.errors import InputError
from benchpy.tensors import tags
from benchpy.tensors.dtypes import Array


class DimBlock(NamedTuple):
    """One digit of a dimension's index: `index // unit % size` steps of `stride` elements."""

    size: int
    unit: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """A dimension has one digit, and one more for each of its blocks; outermost first."""

    shape: tuple[int, ...]
    dim_blocks: tuple[tuple[DimBlock, ...], ...]
    # A library may want room after the last element.
    least_size: int = 0
    # A kernel reads the places between the elements too.
    zeroes_gaps: bool = False

    @classmethod
    def blocked(
        cls, shape: Sequence[int], strides: Sequence[int], blocks: Sequence[tuple[int, int]] = ()
    ) -> Self:
        """Build from the outer strides and the (size, dimension) of each inner block."""
        inner: list[list[DimBlock]] = [[] for _ in shape]
        stride = 1
        for size, dim in reversed(blocks):
            inner[dim].insert(0, DimBlock(size, prod(digit.size for digit in inner[dim]), stride))
            stride *= size
        digits = []
        for length, outer_stride, rest in zip(shape, strides, inner, strict=True):
            unit = prod(digit.size for digit in rest)
            digits.append((DimBlock(-(-length // unit), unit, outer_stride), *rest))
        return cls(tuple(shape), tuple(digits))

    @classmethod
    def from_tag(cls, tag: str, shape: Sequence[int]) -> Self:
        order, lettered = tags.resolve(tag, len(shape))
        blocks = [(size, tags.LETTERS.index(letter)) for size, letter in lettered]
        strides = [0] * len(shape)
        stride = prod(size for size, _ in blocks)
        for dim in map(tags.LETTERS.index, reversed(order.lower())):
            strides[dim] = stride
            stride *= -(-shape[dim] // prod(size for size, owner in blocks if owner == dim))
        return cls.blocked(shape, strides, blocks)

    @classmethod
    def from_strides(cls, strides: Sequence[int], shape: Sequence[int]) -> Self:
        """A view, which may leave gaps but never gives two elements one place."""
        text = "x".join(map(str, strides))
        if len(strides) != len(shape):
            raise InputError(f"strides {text} are for {len(strides)} dimensions, not {len(shape)}")
        covered = 1
        for stride, length in sorted(zip(strides, shape, strict=True)):
            if length > 1 and stride < covered:
                raise InputError(f"strides {text} make elements overlap")
            covered += stride * max(0, length - 1)
        return cls.blocked(shape, strides)

    @property
    def padded_shape(self) -> tuple[int, ...]:
        return tuple(outer.size * outer.unit for outer, *_ in self.dim_blocks)

    @property
    def size(self) -> int:
        """The length of the buffer in elements, with padding and gaps."""
        if 0 in self.shape:
            return 0
        last = sum((digit.size - 1) * digit.stride for dim in self.dim_blocks for digit in dim)
        return max(last + 1, self.least_size)

    @property
    def is_blocked(self) -> bool:
        return any(len(dim) > 1 for dim in self.dim_blocks)

    @property
    def tag(self) -> str:
        """The tag with the same order and blocks. It leaves out any gaps."""
        # Of two dimensions with one stride, the inner has a size of 1.
        dims = sorted(
            range(len(self.shape)),
            key=lambda d: (-self.dim_blocks[d][0].stride, self.dim_blocks[d][0].size == 1),
        )
        order = (
            tags.LETTERS[d].upper() if self.dim_blocks[d][1:] else tags.LETTERS[d] for d in dims
        )
        blocks = sorted(
            (-each.stride, each.size == 1, f"{each.size}{letter}")
            for letter, (_, *inner) in zip(tags.LETTERS, self.dim_blocks, strict=False)
            for each in inner
        )
        return "".join([*order, *(text for *_, text in blocks)])

    def offset(self, dim: int, index: int) -> int:
        """What one index adds to an element's place in the buffer."""
        return sum(
            index // digit.unit % digit.size * digit.stride for digit in self.dim_blocks[dim]
        )

    def same_places(self, other: "Layout") -> bool:
        """Whether the two describe one buffer, as abx and axb do for a single channel."""
        return self._essence() == other._essence()

    def matches_tag(self, tag: str) -> bool:
        return self.same_places(self.from_tag(tag, self.shape))

    @property
    def channel_block(self) -> int:
        """The B of a layout that lies as aBx<B>b; 0 for any other."""
        block = self.dim_blocks[1][0].unit
        return block if block > 1 and self.matches_tag(f"aBx{block}b") else 0

    def view(self, flat: Array) -> Array:
        """The buffer with one axis per digit. Without blocks, that is the logical tensor."""
        digits = [digit for dim in self.dim_blocks for digit in dim]
        strides = [digit.stride * flat.itemsize for digit in digits]
        sizes = [digit.size for digit in digits]
        return np.ndarray(sizes, flat.dtype, flat.view(np.uint8).data, 0, strides)

    def write(self, flat: Array, tensor: Array) -> None:
        """Store a logical tensor, with zeros in the block padding."""
        if self.padded_shape != self.shape:
            padded = np.zeros(self.padded_shape, tensor.dtype)
            padded[tuple(map(slice, self.shape))] = tensor
            tensor = padded
        view = self.view(flat)
        view[...] = tensor.reshape(view.shape)

    def read(self, flat: Array) -> Array:
        """The logical tensor: a view where the layout allows one."""
        return self.view(flat).reshape(self.padded_shape)[tuple(map(slice, self.shape))]

    def padding(self, flat: Array) -> list[Array]:
        """The elements that only round a blocked dimension up, one slab per dimension."""
        if self.padded_shape == self.shape:
            return []
        padded = self.view(flat).reshape(self.padded_shape)
        return [padded.swapaxes(0, dim)[length:] for dim, length in enumerate(self.shape)]

    def gaps(self, flat: Array) -> Array:
        """The elements that a strided view steps over."""
        if self.size == prod(self.padded_shape):
            return flat[:0]
        unused = np.ones(self.size, bool)
        self.view(unused)[...] = False
        return np.asarray(flat[unused])

    def _essence(self) -> list[list[DimBlock]]:
        """The digits without those of size 1, and with contiguous neighbours joined."""
        essence = []
        for dim in self.dim_blocks:
            joined: list[DimBlock] = []
            for digit in dim:
                if joined and joined[-1].stride == digit.size * digit.stride:
                    joined[-1] = digit._replace(size=joined[-1].size * digit.size)
                elif digit.size != 1:
                    joined.append(digit)
            essence.append(joined)
        return essence
