"""The descriptor of a matrix product."""

from functools import cached_property
from typing import Self

from benchpy.drivers.base.shapes import Operands
from benchpy.errors import InputError
from benchpy.grammar.descriptor import read_dimension_lists


class MatmulShape(Operands):
    @classmethod
    def of(cls, descriptor: str) -> Self:
        shapes, name = read_dimension_lists(descriptor)
        is_grouped = list(map(len, shapes)) == [2, 3]
        shape = cls(tuple(shapes), name) if is_grouped else cls.read(descriptor, "SRC", "WEIGHTS")
        if len(shape.src) < 2:
            raise InputError("a matrix has at least two dimensions, as in 8x16:16x32")
        if shape.k != shape.weights[-2]:
            raise InputError(
                f"the rows of src have {shape.k} elements, but the columns of the weights have "
                f"{shape.weights[-2]}; write both at one rank, as in 2x8x16:1x16x32"
            )
        for left, right in zip(shape.src[:-2], shape.weights, strict=False):
            if left != right and 1 not in (left, right):
                raise InputError(f"the batch sizes {left} and {right} differ, and neither is 1")
        return shape

    @property
    def src(self) -> tuple[int, ...]:
        return self.operands[0]

    @property
    def weights(self) -> tuple[int, ...]:
        return self.operands[1]

    @cached_property
    def batch(self) -> tuple[int, ...]:
        pairs = zip(self.src[:-2], self.weights, strict=False)
        return tuple(right if left == 1 else left for left, right in pairs)

    @property
    def dst(self) -> tuple[int, ...]:
        return (*self.batch, self.m, self.n)

    @property
    def m(self) -> int:
        return self.src[-2]

    @property
    def k(self) -> int:
        return self.src[-1]

    @property
    def n(self) -> int:
        return self.weights[-1]
