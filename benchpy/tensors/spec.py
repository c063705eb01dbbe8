"""What a driver says about each of its tensors."""

from enum import Enum, auto
from math import prod
from typing import NamedTuple, Self

from benchpy.tensors import tags
from benchpy.tensors.dtypes import DATA_TYPES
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


class Kind(Enum):
    """The part that a tensor plays in its primitive. A gradient has the kind of its tensor."""

    DATA = auto()
    WEIGHTS = auto()
    BIAS = auto()
    # Quantization parameters.
    SCALES = auto()
    ZERO_POINTS = auto()


class TensorSpec(NamedTuple):
    """All that the harness knows of a tensor. Its name carries no meaning."""

    role: Role
    shape: tuple[int, ...]
    dtype: str
    tag: str = "abx"
    strides: tuple[int, ...] = ()
    # For an in-place output, the name of the input whose buffer it shares.
    overwrites: str = ""
    kind: Kind = Kind.DATA
    # For a gradient, the name of its tensor in the forward pass.
    gradient_of: str = ""
    # For scales and zero points, the name of the tensor that they quantize.
    belongs_to: str = ""
    # The field of the problem that sets `tag`.
    tag_option: str = "tag"
    # What a mismatch report calls each axis, if the driver says so.
    axis_names: tuple[str, ...] = ()

    def as_output(self, overwrites: str = "") -> Self:
        return self._replace(role=Role.OUTPUT, overwrites=overwrites)

    def as_gradient(self, of: str, role: Role, overwrites: str = "") -> Self:
        return self._replace(role=role, gradient_of=of, overwrites=overwrites)

    @property
    def nbytes(self) -> int:
        """The size without block padding."""
        return DATA_TYPES[self.dtype].nbytes(prod(self.shape))

    @property
    def padded_bytes(self) -> int:
        layout = self.layout
        return DATA_TYPES[self.dtype].nbytes(layout.size) if layout else self.nbytes

    @property
    def layout(self) -> Layout | None:
        """The layout that the problem asks for, or None where the back end may choose."""
        if self.strides:
            return Layout.from_strides(self.strides, self.shape)
        return None if self.tag == tags.ANY else Layout.from_tag(self.tag, self.shape)
