"""Where each logical element of a tensor lies in a flat buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from types import EllipsisType
from typing import NamedTuple, Self

import numpy as np

from benchpy.errors import InputError
from benchpy.tensors import tags
from benchpy.tensors.dtypes import Array


class DimBlock(NamedTuple):
    """One level of a blocked dimension. It adds `index // unit % size * stride` to the offset.

    The channels of nChw8c have two levels: the block's number (unit 8), and the position within the
    block (unit 1, size 8).
    """

    size: int
    unit: int
    stride: int


@dataclass(frozen=True)
class Layout:
    """Maps logical indices to offsets.

    Each dimension has one DimBlock, plus one for each of its inner blocks, outermost first.
    """

    shape: tuple[int, ...]
    dim_blocks: tuple[tuple[DimBlock, ...], ...]
    # The smallest length of the buffer. A library may want room after the last element.
    least_size: int = 0
    # Whether the gaps between elements must be zero, because a kernel reads them too.
    zeroes_gaps: bool = False

    @classmethod
    def blocked(
        cls, shape: Sequence[int], strides: Sequence[int], blocks: Sequence[tuple[int, int]] = ()
    ) -> Self:
        """Build from the outer strides and the (size, dimension) of each inner block."""
        inner: list[list[DimBlock]] = [[] for _ in shape]
        stride = 1
        for size, dim in reversed(blocks):
            inner[dim].insert(0, DimBlock(size, prod(level.size for level in inner[dim]), stride))
            stride *= size
        levels = []
        for length, outer_stride, rest in zip(shape, strides, inner, strict=True):
            unit = prod(level.size for level in rest)
            levels.append((DimBlock(-(-length // unit), unit, outer_stride), *rest))
        return cls(tuple(shape), tuple(levels))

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
        """Build a strided view. It may leave gaps, but its elements may not overlap."""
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
        last = sum((level.size - 1) * level.stride for dim in self.dim_blocks for level in dim)
        return max(last + 1, self.least_size)

    @property
    def is_blocked(self) -> bool:
        return any(len(dim) > 1 for dim in self.dim_blocks)

    @property
    def tag(self) -> str:
        """The tag with the same order and blocks. It leaves out any gaps."""
        # If two dimensions have the same stride, the inner one is the one of size 1.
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
        """Return what an index along one dimension adds to an element's offset."""
        return sum(
            index // level.unit % level.size * level.stride for level in self.dim_blocks[dim]
        )

    def same_places(self, other: "Layout") -> bool:
        """Whether both put each element at the same offset, as abx and axb do for one channel."""
        return self._canonical() == other._canonical()

    def matches_tag(self, tag: str) -> bool:
        return self.same_places(self.from_tag(tag, self.shape))

    @property
    def channel_block(self) -> int:
        """The block size B if this layout is aBx<B>b, and otherwise 0."""
        block = self.dim_blocks[1][0].unit
        return block if block > 1 and self.matches_tag(f"aBx{block}b") else 0

    def view(self, flat: Array) -> Array:
        """View the buffer with one axis per DimBlock.

        Without blocks, that is the logical tensor.
        """
        levels = [level for dim in self.dim_blocks for level in dim]
        strides = [level.stride * flat.itemsize for level in levels]
        sizes = [level.size for level in levels]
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
        # The ellipsis keeps a tensor of rank 0 a view.
        region: tuple[slice | EllipsisType, ...] = (*map(slice, self.shape), ...)
        return self.view(flat).reshape(self.padded_shape)[region]

    def padding(self, flat: Array) -> list[Array]:
        """Return the padding that rounds blocked dimensions up, as one array per dimension."""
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

    def _canonical(self) -> list[list[DimBlock]]:
        """Return the DimBlocks in canonical form: size 1 is dropped, contiguous ones are merged."""
        canonical = []
        for dim in self.dim_blocks:
            joined: list[DimBlock] = []
            for level in dim:
                if joined and joined[-1].stride == level.size * level.stride:
                    joined[-1] = level._replace(size=joined[-1].size * level.size)
                elif level.size != 1:
                    joined.append(level)
            canonical.append(joined)
        return canonical
