"""What a driver says about each of its tensors."""

from enum import Enum, auto
from math import prod
from typing import NamedTuple

from benchpy.tensors import tags
from benchpy.tensors.dtypes import BITS
from benchpy.tensors.layout import Layout


class Role(Enum):
    INPUT = auto()
    OUTPUT = auto()
    # An input of the forward pass. A backward kernel may read it, or a workspace made from it,
    # so it does not count towards the bytes moved.
    FORWARD_INPUT = auto()
    # An output that the kernel adds to, so it starts with data of its own.
    ACCUMULATOR = auto()

    @property
    def is_filled(self) -> bool:
        return self is not Role.OUTPUT

    @property
    def is_written(self) -> bool:
        return self in (Role.OUTPUT, Role.ACCUMULATOR)


class TensorSpec(NamedTuple):
    role: Role
    shape: tuple[int, ...]
    dtype: str
    tag: str = "abx"
    strides: tuple[int, ...] = ()
    # In place: the input whose buffer this output takes.
    overwrites: str = ""

    @property
    def nbytes(self) -> int:
        """The size without block padding."""
        return prod(self.shape) * BITS[self.dtype] // 8

    @property
    def padded_bytes(self) -> int:
        layout = self.layout
        return layout.size * BITS[self.dtype] // 8 if layout else self.nbytes

    @property
    def layout(self) -> Layout | None:
        """The layout that the problem asks for, or None where the back end may choose."""
        if self.strides:
            return Layout.from_strides(self.strides, self.shape)
        return None if self.tag == tags.ANY else Layout.from_tag(self.tag, self.shape)
