"""The descriptor of a recurrent network."""

from dataclasses import dataclass, replace
from typing import Any, Self

from benchpy.drivers.base.shapes import DEFAULT_BATCH
from benchpy.errors import InputError
from benchpy.grammar.descriptor import read_keyed, require_positive

RNN_KEYS = ("l", "t", "mb", "sic", "slc", "dhc", "dic")
RNN_HELP = (
    "l layers (1), t time steps (1), mb batch (2). Channels: sic of the state that comes in, slc "
    "of the input (sic), dhc of the gates (sic), dic of the output (dhc). nNAME ends the "
    "descriptor with a name."
)


@dataclass(frozen=True)
class RnnShape:
    l: int  # noqa: E741
    t: int
    mb: int
    sic: int
    slc: int
    dhc: int
    dic: int
    name: str = ""

    @classmethod
    def read(cls, descriptor: str) -> Self:
        given, name = read_keyed(descriptor, (*RNN_KEYS, "dlc"))
        if "dlc" in given:
            raise InputError("dlc was replaced by dic, and the dic that went with it by dhc")
        numbers = {"l": 1, "t": 1, "mb": DEFAULT_BATCH} | given
        layers = require_positive(numbers, "l", "the number of layers")
        steps = require_positive(numbers, "t", "the number of time steps")
        sic = require_positive(numbers, "sic", "the number of state channels")
        slc, dhc = numbers.get("slc") or sic, numbers.get("dhc") or sic
        return cls(layers, steps, numbers["mb"], sic, slc, dhc, numbers.get("dic") or dhc, name)

    def resized(self, key: str, size: int) -> Self:
        sizes: dict[str, Any] = {key: size}
        return replace(self, **sizes)

    def __str__(self) -> str:
        sizes = "".join(f"{key}{getattr(self, key)}" for key in RNN_KEYS)
        return sizes + (f"n{self.name}" if self.name else "")
