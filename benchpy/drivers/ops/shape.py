"""The descriptor of an op: a size for each of its axes, as in b64d4096."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from benchpy.errors import InputError, quoted, suggestion
from benchpy.grammar.values import integer

_SIZE = re.compile("([A-Za-z]+)([0-9]+)")
_NAME = re.compile("_?n(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class OpShape:
    """A size is `shape.D` or `shape["D"]`, in any letter case."""

    items: tuple[tuple[str, int], ...]
    name: str = ""

    @classmethod
    def read(cls, descriptor: str, axes: Sequence[str]) -> Self:
        """Once every axis has its size, an n starts the name. So an axis may be called N."""
        sizes, rest = dict[str, int](), descriptor
        while rest and not ((name := _NAME.fullmatch(rest)) and len(sizes) == len(axes)):
            if not (found := _SIZE.match(rest := rest.removeprefix("_"))):
                if _NAME.fullmatch(rest):
                    break
                example = f"{axes[0]}8"
                raise InputError(
                    f"expected an axis and a size, such as {example}, at {quoted(rest)}"
                )
            if (axis := found[1].lower()) not in axes:
                hint = suggestion(axis, axes) or f"; the axes are {' '.join(axes)}"
                raise InputError(f"unknown axis {quoted(axis)}{hint}")
            if axis in sizes:
                raise InputError(f"the axis {axis} is given twice")
            sizes[axis], rest = integer(1).read(found[2]), rest[found.end() :]
        if missing := [axis for axis in axes if axis not in sizes]:
            raise InputError(f"the size of {', '.join(missing)} is missing")
        return cls(tuple((axis, sizes[axis]) for axis in axes), name[1] if rest and name else "")

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self.items)

    def resized(self, key: str, size: int) -> Self:
        return self

    def __getitem__(self, axis: str) -> int:
        return self.sizes[axis.lower()]

    def __getattr__(self, axis: str) -> int:
        if axis.isalpha() and axis != "items" and axis.lower() in self.sizes:
            return self[axis]
        raise AttributeError(f"unknown axis {axis}")

    def __str__(self) -> str:
        sizes = "".join(f"{axis}{size}" for axis, size in self.items)
        return f"{sizes}_n{self.name}" if self.name else sizes
