"""The arguments of one operator in a PyTorch trace, by their positions in its schema.

It remembers which of them were read, so that a translation cannot drop one unnoticed.
"""

import json
from collections.abc import Iterator
from math import isclose
from typing import Any

import msgspec

from benchpy.errors import InputError
from benchpy.replay.operands import Tensor

# The C++ names that the profiler writes. A bool is stored in a byte.
_TYPES = {"float": "f32", "c10::BFloat16": "bf16", "c10::Half": "f16", "double": "f64"}
_TYPES |= {"int": "s32", "short int": "s16", "signed char": "s8", "long int": "int64"}
_TYPES |= {"unsigned char": "u8", "bool": "u8", "c10::quint8": "u8", "c10::qint8": "s8"}
_TYPES |= {"c10::Float8_e4m3fn": "f8_e4m3", "c10::Float8_e5m2": "f8_e5m2"}
# A `dtype` argument, by its number in c10::ScalarType.
_SCALAR_TYPES = {0: "u8", 1: "s8", 2: "s16", 3: "s32", 4: "int64", 5: "f16", 6: "f32", 7: "f64"}
_SCALAR_TYPES |= {11: "u8", 12: "s8", 13: "u8", 15: "bf16", 23: "f8_e5m2", 24: "f8_e4m3"}
_NO_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList")
FIELDS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")
_NO_VALUES = "the trace has no values of arguments"


class Arguments:
    def __init__(self, encoded: bytes, result_sizes: str = "") -> None:
        """`encoded` has the FIELDS as JSON. Older versions of PyTorch leave the last two out."""
        self._dims, self._types, self._strides, self._values = msgspec.json.decode(encoded)
        self._result_sizes, self._read = result_sizes, set[int]()
        self.notes: list[str] = []

    def __len__(self) -> int:
        return len(self._types)

    def is_given(self, position: int) -> bool:
        """False for None, but also for a string, which the trace leaves out."""
        return position < len(self) and bool(self._types[position])

    def optional(self, position: int) -> Tensor | None:
        if position >= len(self) or self._types[position] in _NO_TENSORS:
            return None
        self._read.add(position)
        strides = self._strides[position] if self._strides else ()
        dtype = _TYPES.get(self._types[position], self._types[position])
        return Tensor(_wholes(self._dims[position]), dtype, _wholes(strides))

    def tensor(self, position: int) -> Tensor:
        if (found := self.optional(position)) is None:
            raise InputError("the trace does not give all of its tensors")
        return found

    def tensors(self, position: int, dtype: str) -> list[Tensor]:
        """A list of tensors. The trace omits their type."""
        self._read.add(position)
        shapes = self._dims[position]
        strides = self._strides[position] if self._strides else [()] * len(shapes)
        return [Tensor(_wholes(d), dtype, _wholes(s)) for d, s in zip(shapes, strides, strict=True)]

    def result_sizes(self) -> tuple[int, ...]:
        if not self._result_sizes:
            raise InputError("the trace gives the sizes of neither its weights nor its result")
        return _wholes(json.loads(self._result_sizes))

    def value(self, position: int, default: Any = None) -> Any:
        """A number, a bool or a list of them; `default` for None, or if the trace has no values."""
        if self.is_given(position) and self._types[position] not in _NO_TENSORS:
            raise InputError(f"its argument {position} is a tensor")
        self._read.add(position)
        if self._values is None and self.is_given(position):
            if default is None:
                raise InputError(f"{_NO_VALUES}; record it with PyTorch 2.1 or later")
            self.notes.append(f"{_NO_VALUES}, so the usual ones are assumed")
            return default
        if not (text := "".join((self._values or [])[position : position + 1])):
            if default is None:
                raise InputError("the trace does not give all of its arguments")
            return default
        if text[0] == "[":
            return json.loads(text.lower())
        return text == "True" if text in ("True", "False") else float(text)

    def whole(self, position: int, default: int | None = None) -> int:
        return int(self.value(position, default))

    def sizes(self, position: int, count: int = 1, default: list[int] | None = None) -> list[int]:
        """A size for each of `count` axes. One stands for all."""
        given = self.value(position, default)
        listed = list(_wholes(given if isinstance(given, list) else [given])) or default or []
        return listed * count if len(listed) == 1 else listed

    def dtype(self, position: int, default: str) -> str:
        number = self.whole(position, -1) if not self.optional(position) else -1
        return default if number < 0 else _SCALAR_TYPES.get(number, f"number {number}")

    def usual(self, position: int, name: str, default: float) -> None:
        """For an argument that the problem expresses only at this value."""
        if not isclose(value := self.value(position, default), default, rel_tol=1e-6):
            self.notes.append(f"{name} is {default:g}, not {value:g}")

    def implied(self, *positions: int) -> None:
        """For arguments that follow from the others, or that make no difference to the work."""
        self._read.update(positions)

    def unread(self) -> Iterator[int]:
        return (n for n in range(len(self)) if self.is_given(n) and n not in self._read)

    def shown(self, position: int) -> str:
        return "".join((self._values or [])[position : position + 1]) or "given"


def _wholes(numbers: Any) -> tuple[int, ...]:
    """A program that saves a trace again may write 64 as 64.0."""
    if any(each != int(each) for each in numbers):
        raise ValueError(numbers)
    return tuple(map(int, numbers))
