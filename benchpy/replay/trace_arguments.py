"""The arguments of one operator in a PyTorch trace, by their positions in its schema."""

import json
from typing import Any, NamedTuple

from benchpy.errors import InputError
from benchpy.replay.operands import Tensor

# The C++ names that the profiler writes. A bool is stored in a byte.
_TYPES = {"float": "f32", "c10::BFloat16": "bf16", "c10::Half": "f16", "double": "f64"}
_TYPES |= {"int": "s32", "short int": "s16", "signed char": "s8", "long int": "int64"}
_TYPES |= {"unsigned char": "u8", "bool": "u8"}
_TYPES |= {"c10::Float8_e4m3fn": "f8_e4m3", "c10::Float8_e5m2": "f8_e5m2"}
_NO_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList")
FIELDS = ("Input Dims", "Input type", "Input Strides", "Concrete Inputs")


class Arguments(NamedTuple):
    dims: list[Any]
    types: list[str]
    # Older versions of PyTorch leave these two out.
    strides: list[Any] | None
    values: list[str] | None

    def optional(self, position: int) -> Tensor | None:
        if position >= len(self.types) or self.types[position] in _NO_TENSORS:
            return None
        strides = self.strides[position] if self.strides else ()
        dtype = _TYPES.get(self.types[position], self.types[position])
        return Tensor(tuple(self.dims[position]), dtype, tuple(strides))

    def tensor(self, position: int) -> Tensor:
        if (found := self.optional(position)) is None:
            raise InputError("the trace does not give all of its tensors")
        return found

    def operand(self, position: int, like: Tensor) -> Tensor:
        """A tensor, or a number. As in PyTorch, a number takes the type of the other operand."""
        found = self.optional(position)
        return found if found and found.dims else Tensor((), like.dtype)

    def tensors(self, position: int, dtype: str) -> list[Tensor]:
        """A list of tensors. The trace omits their type."""
        shapes = self.dims[position]
        strides = self.strides[position] if self.strides else [()] * len(shapes)
        return [Tensor(tuple(d), dtype, tuple(s)) for d, s in zip(shapes, strides, strict=True)]

    def value(self, position: int, default: Any = None) -> Any:
        """A number, a bool or a list of them; `default` if the argument was None."""
        if self.values is None:
            raise InputError(
                "the trace has no values of arguments; record it with PyTorch 2.1 or later"
            )
        if position >= len(self.values) or not (text := self.values[position]):
            if default is None:
                raise InputError("the trace does not give all of its arguments")
            return default
        if text[0] == "[":
            return json.loads(text.lower())
        return text == "True" if text in ("True", "False") else float(text)

    def whole(self, position: int) -> int:
        return int(self.value(position))

    def sizes(self, position: int, count: int, default: list[int] | None = None) -> list[int]:
        """A size for each of `count` axes. One stands for all."""
        given = self.value(position, default)
        listed = [int(each) for each in (given if isinstance(given, list) else [given])]
        listed = listed or default or []
        return listed * count if len(listed) == 1 else listed
