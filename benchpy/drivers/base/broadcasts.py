"""Descriptors of two tensors of one rank, in which a size of 1 stands against any other."""

from math import prod

from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.drivers.base.shapes import Dimensions, Operands
from benchpy.errors import InputError
from benchpy.tensors.dtypes import Array

BROADCAST_HELP = "A shorter second shape gets trailing 1s. _nNAME ends it with a name."


class Pair(Operands):
    @staticmethod
    def sample(choices: FuzzChoices) -> tuple[list[int], list[int]]:
        """Return some sizes, and the same with a 1 in place of about half of them."""
        dims = list(map(int, Dimensions.sample(choices).split("x")))
        return dims, [size if choices.flag(f"keeps {dim}") else 1 for dim, size in enumerate(dims)]

    @property
    def first(self) -> tuple[int, ...]:
        return self.operands[0]

    @property
    def second(self) -> tuple[int, ...]:
        return self.operands[1]

    @property
    def dims(self) -> tuple[int, ...]:
        """The shape that both broadcast to."""
        return tuple(b if a == 1 else a for a, b in zip(self.first, self.second, strict=True))

    @property
    def size(self) -> int:
        return prod(self.dims)

    @property
    def differing_axes(self) -> tuple[int, ...]:
        return tuple(dim for dim, size in enumerate(self.first) if size != self.second[dim])

    def require_second_broadcasts(self, first: str, second: str) -> None:
        for dim in self.differing_axes:
            if self.second[dim] != 1:
                raise InputError(
                    f"{second} has the size {self.second[dim]} where {first} has "
                    f"{self.first[dim]}; it must be the same, or 1"
                )


def described(*shapes: list[int]) -> str:
    return ":".join("x".join(map(str, each)) for each in shapes)


def part(tensor: Array, chunk: slice, axis: int = 0) -> Array:
    """A chunk along one axis, or the whole tensor if it broadcasts along that."""
    return tensor if tensor.shape[axis] == 1 else tensor[(*[slice(None)] * axis, chunk)]
