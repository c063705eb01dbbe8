"""The descriptor of a resampling."""

from dataclasses import dataclass, replace
from typing import Self

from benchpy.drivers.base.shapes import DEFAULT_BATCH, promotion
from benchpy.errors import InputError
from benchpy.grammar.descriptor import read_keyed, require_positive

KEYS = ("mb", "ic", "id", "ih", "iw", "od", "oh", "ow")


@dataclass(frozen=True)
class ResamplingShape:
    mb: int
    ic: int
    # The spatial sizes.
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str = ""

    @classmethod
    def read(cls, descriptor: str) -> Self:
        numbers, name = read_keyed(descriptor, KEYS)
        ic = require_positive(numbers, "ic", "the number of channels")
        letters = "".join(c for c in "dhw" if f"i{c}" in numbers or f"o{c}" in numbers)
        if not letters:
            raise InputError("it needs an input and an output size, such as ih32oh64")
        inputs, outputs = (
            tuple(require_positive(numbers, side[0] + c, f"the {side} size") for c in letters)
            * promotion(letters)
            for side in ("input", "output")
        )
        return cls(numbers.get("mb", DEFAULT_BATCH), ic, inputs, outputs, name)

    @property
    def src(self) -> tuple[int, ...]:
        return (self.mb, self.ic, *self.inputs)

    @property
    def dst(self) -> tuple[int, ...]:
        return (self.mb, self.ic, *self.outputs)

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The input and the output size of each spatial axis."""
        return list(zip(self.inputs, self.outputs, strict=True))

    def resized(self, key: str, size: int) -> Self:
        return replace(self, mb=size)

    def __str__(self) -> str:
        letters = "dhw"[-len(self.inputs) :][: 1 if len(set(self.axes)) == 1 else None]
        parts = [f"mb{self.mb}" if self.mb != DEFAULT_BATCH else "", f"ic{self.ic}"]
        for side, sizes in (("i", self.inputs), ("o", self.outputs)):
            parts += [f"{side}{c}{size}" for c, size in zip(letters, sizes, strict=False)]
        return "".join(parts) + (f"n{self.name}" if self.name else "")
