"""`--grouped`: a product for each expert of a mixture, with rows or terms of its own."""

import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np

from benchpy.drivers.matmul import bounds
from benchpy.drivers.matmul.shape import MatmulShape
from benchpy.errors import InputError, quoted
from benchpy.grammar.values import Grammar, integer
from benchpy.numerics.contraction import Contraction
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.operands import Operand
from benchpy.tensors.dtypes import Array

ROWS, TERMS = 0, 1
_MOST_GROUPS = 1 << 16
_FORM = "AXIS:GROUPS:SIZE+..[:LARGEST]"
_PATTERN = re.compile(r"([01]):([0-9]+):([0-9]+(?:\+[0-9]+)*|[a-z][a-z0-9_]*)(?::([0-9]+))?")


def _read(text: str) -> str:
    if not text:
        return text
    if not (found := _PATTERN.fullmatch(text.lower())):
        raise InputError(f"{quoted(text)} does not have the form {_FORM}, as in 0:4:8+0+16+8")
    count = integer(1, _MOST_GROUPS).read(found[2])
    if found[3][0].isdigit():
        sizes = list(map(integer().read, found[3].split("+")))
        if len(sizes) != count:
            raise InputError(f"{count} groups need {count} sizes, not {len(sizes)}")
        if 0 < integer().read(found[4] or "0") < max(sizes):
            raise InputError(f"a group of {max(sizes)} is larger than the largest, {found[4]}")
    return found[0]


GROUPED = Grammar(_FORM, _read)


class Groups(NamedTuple):
    # ROWS or TERMS.
    axis: int
    sizes: tuple[int, ...]
    # A word for the sizes that benchpy does not know. They are then even.
    unknown_word: str = ""

    @classmethod
    def of(cls, text: str, shape: MatmulShape) -> Self:
        """Raises InputError if they do not fit the shape."""
        axis, count, given, *_ = text.split(":")
        total, number = shape.m if int(axis) == ROWS else shape.k, int(count)
        weights = (number, shape.k, shape.n) if int(axis) == ROWS else (shape.k, shape.n)
        if len(shape.src) != 2 or shape.weights != weights:
            wanted = MatmulShape(((shape.m, shape.k), weights))
            raise InputError(f"--grouped={quoted(text)} needs a descriptor such as {wanted}")
        if given[0].isdigit():
            sizes = tuple(map(int, given.split("+")))
            if sum(sizes) != total:
                letter = "MK"[int(axis)]
                raise InputError(
                    f"--grouped: the sizes add up to {sum(sizes)}, but {letter} is {total}"
                )
            return cls(int(axis), sizes)
        # With fewer rows than groups, as in decoding, this spreads single rows among them.
        ends = (total * group // number for group in range(number + 1))
        sizes = tuple(stop - start for start, stop in pairwise(ends))
        return cls(int(axis), sizes, "" if given in ("balanced", "decode") else given)

    @property
    def ranges(self) -> list[slice]:
        return [slice(*each) for each in pairwise(accumulate(self.sizes, initial=0))]

    def with_offsets(self, sets: DataSets) -> DataSets:
        """Every data set has the same `offsets`: where each group ends."""
        made = {"offsets": lambda _: np.cumsum(self.sizes)}

        def completed(each: DataSet) -> DataSet:
            return each._replace(made=made)

        names = ("default", "special", "extreme", "uneven")
        return sets._replace(**{n: list(map(completed, getattr(sets, n))) for n in names})  # type: ignore[arg-type]

    def expectations(
        self,
        sums: Contraction,
        shape: MatmulShape,
        operands: Mapping[str, Operand],
        inputs: Tensors,
        exact: bool,
    ) -> Iterator[Expectation]:
        """Each group is an ordinary product of slices of the inputs."""
        owners = {name: each.spec.belongs_to for name, each in operands.items()}
        for group, part in enumerate(self.ranges):
            size = part.stop - part.start
            if self.axis == ROWS and not size:
                continue
            own = {n: self._slice(owners.get(n, n), x, group, part) for n, x in inputs.items()}
            m, k = (size, shape.k) if self.axis == ROWS else (shape.m, size)
            single = MatmulShape(((m, k), (k, shape.n)))
            whole = _joined(bounds.expectations(sums, single, operands, own, exact), m, shape.n)
            if self.axis == ROWS:
                yield Expectation("dst", *whole[:2], part.start, may_be_non_finite=whole[2])
            else:
                values, bound, is_open = (each[None] for each in whole)
                yield Expectation("dst", values, bound, group, may_be_non_finite=is_open)

    def _slice(self, owner: str, values: Array, group: int, part: slice) -> Array:
        """A group's share of an input. `owner` is the input, or the tensor that it quantizes."""
        if owner == "bias" or (owner == "weights" and self.axis == ROWS):
            return values[group : group + 1] if len(values) > 1 else values
        if owner not in ("src", "weights"):
            return values
        dim = 1 if owner == "src" and self.axis == TERMS else 0
        # Only scales and zero points have a size of 1 where the groups have more.
        if values.shape[dim] != sum(self.sizes):
            return values
        return values[:, part] if dim else values[part]


def _joined(pieces: Iterator[Expectation], rows: int, columns: int) -> tuple[Array, Array, Array]:
    """The values, bounds and `may_be_non_finite` of a whole matrix."""
    values, bound = np.empty((2, rows, columns))
    is_open = np.empty((rows, columns), bool)
    for each in pieces:
        piece = each._replace(values=each.values.reshape(each.values.shape[-2:]))
        for whole, part in (
            (values, each.values),
            (bound, each.bound),
            (is_open, each.may_be_non_finite),
        ):
            whole[piece.region] = part
    return values, bound, is_open
