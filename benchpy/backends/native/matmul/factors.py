"""The sizes of a matrix product, and its two factors as matmul/api.h describes them."""

from math import gcd
from typing import NamedTuple, Self

from benchpy.backends.native.common.kernels import Fields, Kernels
from benchpy.tensors.dtypes import BY_NUMPY_NAME, DATA_TYPES, Array


class Sizes(NamedTuple):
    rows: int
    columns: int
    depth: int
    batch: int = 1
    parts: int = 1


class Factor(NamedTuple):
    """Its lines are the rows of a, or the columns of b. Steps count elements.

    Weights whose layout is the planner's to choose have no `data` until they are packed.
    """

    dtype: str
    data: Array | None = None
    line_step: int = 0
    depth_step: int = 0
    # The GroupedValues structs.
    scales: Fields | None = None
    zero_points: Fields | None = None
    # For integers: a zero point that is the same everywhere, and known beforehand.
    zero_point: int = 0
    # The steps between packed panels, chunks and parts.
    packing: tuple[int, int, int] | None = None

    @classmethod
    def plain(cls, dtype: str, data: Array, shape: tuple[int, ...], steps: list[int]) -> Self:
        """`shape` and `steps` are for lines and terms. One axis is contiguous, or of size 1."""
        (lines, depth), (line_step, depth_step) = shape, steps
        if depth_step == 1 or (depth == 1 and line_step != 1):
            return cls(dtype, data, line_step if lines > 1 else max(2, depth), 1)
        return cls(dtype, data, 1, depth_step)

    @classmethod
    def of(cls, lines: Array) -> Self:
        """From a view whose first axis is the lines."""
        steps = [each // lines.itemsize for each in lines.strides]
        return cls.plain(BY_NUMPY_NAME[lines.dtype.name].name, lines, lines.shape, steps)

    @property
    def bits(self) -> int:
        return DATA_TYPES[self.dtype].bits

    @property
    def is_plain(self) -> bool:
        return self.data is not None and not self.packing

    @property
    def has_contiguous_lines(self) -> bool:
        return self.is_plain and self.depth_step == 1 and self.line_step != 1

    @property
    def has_groups(self) -> bool:
        return bool(self.scales or self.zero_points)

    def group(self, depth: int) -> int:
        """How many terms share all their scales and zero points; 0 if a whole line does."""
        sizes = (each["depth_group"] for each in (self.scales, self.zero_points) if each)
        return gcd(*(size for size in sizes if size < depth))

    def fields(self, kernels: Kernels) -> Fields:
        steps = dict(
            zip(("panel_step", "chunk_step", "part_step"), self.packing or (), strict=False)
        )
        return steps | {
            "data": self.data,
            "type": kernels.type_of(self.dtype),
            "line_step": self.line_step,
            "depth_step": self.depth_step,
            "is_packed": bool(self.packing),
            "scales": self.scales or {},
            "zero_points": self.zero_points or {},
        }
