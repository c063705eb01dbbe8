"""The tensors and windows of an operation in a model, as a framework describes them."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, Self

from benchpy.errors import InputError
from benchpy.tensors import tags
from benchpy.tensors.dtypes import DATA_TYPES, SUPPORTED_TYPES, is_integer
from benchpy.tensors.layout import Layout

Sizes = Sequence[int]


class Tensor(NamedTuple):
    dims: tuple[int, ...]
    # benchpy's name of the type, or the framework's if benchpy has none.
    dtype: str
    # In elements; empty for a contiguous tensor.
    given_strides: tuple[int, ...] = ()
    # Whether it is known before the model runs, so that a library may pack it in advance.
    is_constant: bool = False

    @property
    def strides(self) -> tuple[int, ...]:
        return self.given_strides or tuple(prod(self.dims[d + 1 :]) for d in range(len(self.dims)))

    @property
    def type(self) -> str:
        if self.dtype not in SUPPORTED_TYPES:
            raise InputError(f"no driver takes the type {self.dtype}")
        return self.dtype

    @property
    def tag(self) -> str:
        """The order of the dimensions in memory, in its shortest spelling. It leaves out gaps."""
        rank = len(self.dims)
        if rank > len(tags.LETTERS):
            raise InputError(f"more than {len(tags.LETTERS)} dimensions")
        order = sorted(range(rank), key=lambda dim: -self.strides[dim] or -prod(self.dims))
        spelt = "".join(tags.LETTERS[dim] for dim in order) or "a"
        layout = Layout.from_tag(spelt, self.dims or (1,))
        return next((each for each in ("abx", "axb") if layout.matches_tag(each)), spelt)

    @property
    def is_dense(self) -> bool:
        return not self.dims or Layout.blocked(self.dims, self.strides).matches_tag(self.tag)

    def mask(self, rank: int) -> int:
        """A bit for each dimension along which it varies, if it broadcasts to that rank."""
        sizes = self.unexpanded().at_rank(rank).dims
        return sum(1 << dim for dim, size in enumerate(sizes) if size > 1)

    def at_rank(self, rank: int) -> Self:
        """With leading 1s, as numpy broadcasts."""
        ones = rank - len(self.dims)
        strides = (
            *[max(self.strides, default=1) * max(self.dims, default=1)] * ones,
            *self.strides,
        )
        return self._replace(dims=(*[1] * ones, *self.dims), given_strides=strides)

    def unexpanded(self) -> Self:
        """With a size of 1 wherever a stride of 0 repeats the values."""
        dims = (size if stride else 1 for size, stride in zip(self.dims, self.strides, strict=True))
        return self._replace(dims=tuple(dims), given_strides=tuple(s or 1 for s in self.strides))

    def permuted(self, order: Sizes) -> Self:
        dims, strides = (tuple(each[dim] for dim in order) for each in (self.dims, self.strides))
        return self._replace(dims=dims, given_strides=strides)

    def laid_out_like(self, other: Self) -> Self:
        levels = Layout.from_tag(other.tag, self.dims).dim_blocks
        return self._replace(given_strides=tuple(each.stride for (each,) in levels))

    def transposed(self) -> Self:
        rank = len(self.dims)
        return self.permuted([*range(rank - 2), rank - 1, rank - 2])

    def __str__(self) -> str:
        return "x".join(map(str, self.dims or (1,)))


class Quantization(NamedTuple):
    """A mask of the dimensions along which each varies, or None where a tensor has none."""

    scales: int | None
    zero_points: int | None = None
    scales_type: str = "f32"
    zero_points_type: str = "s32"
    # The block that shares a value, as in 32x1.
    groups: str = ""


def promoted(first: str, second: str) -> str:
    """The type of a result, as PyTorch and numpy choose it."""
    floats = {each for each in (first, second) if not is_integer(each)}
    if len(floats) == 2:
        return "f32"
    if {first, second} == {"s8", "u8"}:
        return "s16"
    return max(floats or {first, second}, key=lambda each: DATA_TYPES[each].bits)


class Window(NamedTuple):
    """A value for each spatial axis. A dilation of 1 is dense, as frameworks count it."""

    kernel: Sizes
    strides: Sizes
    left: Sizes
    right: Sizes
    dilations: Sizes

    def outputs(self, inputs: Sizes, rounds_up: bool = False) -> list[int]:
        found = []
        for size, kernel, stride, left, right, dilation in zip(inputs, *self, strict=True):
            room = size + left + right - (kernel - 1) * dilation - 1
            count = (room + (stride - 1) * rounds_up) // stride + 1
            # A last window that would start in the padding is dropped.
            found.append(count - (rounds_up and (count - 1) * stride >= size + left))
        return found

    def descriptor(self, inputs: Sizes, outputs: Sizes) -> str:
        gaps = [each - 1 for each in self.dilations]
        values = (inputs, outputs, self.kernel, self.strides, self.left, gaps)
        return "".join(keyed(key, each) for key, each in zip("iokspd", values, strict=True))


def keyed(key: str, sizes: Sizes) -> str:
    if len(sizes) > 3:
        raise InputError("more than three spatial axes")
    return "".join(
        f"{key}{c}{size}" for c, size in zip("dhw"[3 - len(sizes) :], sizes, strict=True)
    )
