"""Descriptors without a window: a batch of images with some parameters, or bare dimensions."""

from dataclasses import dataclass, fields, replace
from math import prod
from typing import Self

from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.errors import InputError
from benchpy.grammar.descriptor import (
    read_dimension_lists,
    read_dimensions,
    read_keyed,
    require_positive,
)
from benchpy.grammar.values import show_real

DEFAULT_BATCH = 2

IMAGE_HELP = (
    "mb batch (2), ic channels, id, ih and iw sizes: w alone is 1D, h alone a square, d alone a "
    "cube, and none just N x C. nNAME ends the descriptor with a name."
)
DIMENSIONS_HELP = "1 to 12 sizes joined by x, such as 2x16x5x5. _nNAME ends it with a name."


@dataclass(frozen=True)
class ImageShape:
    """A batch of images. Each field that a subclass adds becomes another descriptor key."""

    mb: int
    ic: int
    spatial: tuple[int, ...]
    name: str

    @classmethod
    def keys(cls) -> tuple[str, ...]:
        return ("mb", "ic", "id", "ih", "iw", *cls._parameters())

    @classmethod
    def read(cls, descriptor: str) -> Self:
        real_keys = [key for key, default in cls._parameters().items() if type(default) is float]
        numbers, name = read_keyed(descriptor, cls.keys(), real_keys)
        ic = require_positive(numbers, "ic", "the number of channels")
        letters = "".join(c for c in "dhw" if f"i{c}" in numbers)
        spatial = tuple(require_positive(numbers, f"i{c}", "the input size") for c in letters)
        parameters = {key: numbers[key] for key in cls._parameters() if key in numbers}
        mb = numbers.get("mb", DEFAULT_BATCH)
        return cls(mb, ic, spatial * promotion(letters), name, **parameters)

    @staticmethod
    def sample(choices: FuzzChoices) -> str:
        letters = choices.pick("axes", ("", "w", "hw", "hw", "dhw"))
        most = (1, 300, 40, 9)[len(letters)]
        spatial = "".join(f"i{x}{choices.size(f'i{x}', most)}" for x in letters)
        return f"mb{choices.size('mb', 5)}ic{choices.size('ic', 70)}{spatial}"

    @property
    def dims(self) -> tuple[int, ...]:
        return (self.mb, self.ic, *self.spatial)

    def resized(self, key: str, size: int) -> Self:
        return replace(self, mb=size)

    def __str__(self) -> str:
        shown = self.spatial[:1] if len(set(self.spatial)) == 1 else self.spatial
        parts = [f"mb{self.mb}" if self.mb != DEFAULT_BATCH else "", f"ic{self.ic}"]
        parts += [f"i{c}{n}" for c, n in zip("dhw"[-len(self.spatial) :], shown, strict=False)]
        for key, default in self._parameters().items():
            if (value := getattr(self, key)) != default:
                parts.append(f"{key}{show_real(value) if type(default) is float else value}")
        return "".join(parts) + (f"n{self.name}" if self.name else "")

    @classmethod
    def _parameters(cls) -> dict[str, object]:
        return {each.name: each.default for each in fields(cls)[len(fields(ImageShape)) :]}


@dataclass(frozen=True)
class Dimensions:
    dims: tuple[int, ...]
    name: str = ""

    @classmethod
    def read(cls, descriptor: str) -> Self:
        return cls(*read_dimensions(descriptor))

    @staticmethod
    def sample(choices: FuzzChoices) -> str:
        rank = choices.pick("rank", (1, 2, 3, 4, 4, 5))
        most = (5000, 300, 50, 20, 10)[rank - 1]
        # Dimension 1 holds the channels, so it may always exceed two vectors.
        limits = [max(most, 35) if dim == 1 else most for dim in range(rank)]
        sizes = (choices.size(f"size {dim}", limit) for dim, limit in enumerate(limits))
        return "x".join(map(str, sizes))

    @property
    def size(self) -> int:
        return prod(self.dims)

    def resized(self, key: str, size: int) -> Self:
        return replace(self, dims=(size, *self.dims[1:]))

    def __str__(self) -> str:
        return "x".join(map(str, self.dims)) + (f"_n{self.name}" if self.name else "")


def require_axis(axis: int, dims: tuple[int, ...]) -> None:
    if axis >= len(dims):
        raise InputError(f"--axis={axis} needs {axis + 1} dimensions, and there are {len(dims)}")


def promotion(letters: str) -> int:
    """Return how many times the given axes are repeated: h alone is a square, d alone a cube."""
    if letters in ("dh", "dw"):
        raise InputError("d goes with both h and w, or with neither")
    return {"d": 3, "h": 2}.get(letters, 1)


@dataclass(frozen=True)
class Operands:
    """The dimensions of several tensors. The first sets the rank, and others get trailing 1s."""

    operands: tuple[tuple[int, ...], ...]
    name: str = ""

    @classmethod
    def read(cls, descriptor: str, *names: str) -> Self:
        shapes, name = read_dimension_lists(descriptor)
        if len(shapes) != len(names):
            raise InputError(f"expected {len(names)} shapes, {':'.join(names)}, not {len(shapes)}")
        rank = len(shapes[0])
        if any(len(each) > rank for each in shapes):
            raise InputError("a later shape has more dimensions than the first")
        return cls(tuple((*each, *[1] * (rank - len(each))) for each in shapes), name)

    def resized(self, key: str, size: int) -> Self:
        return self

    def __str__(self) -> str:
        shapes = ":".join("x".join(map(str, each)) for each in self.operands)
        return shapes + (f"_n{self.name}" if self.name else "")
