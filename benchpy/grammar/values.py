"""The kinds of value that an option takes, each with its reader and its printer."""

import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from benchpy.errors import InputError, quoted, suggestion
from benchpy.tensors import dtypes, tags

T = TypeVar("T")

LARGEST_INTEGER = 2**31 - 1
# The most sources of a concat or sum. oneDNN has argument numbers for no more.
MOST_SOURCES = 1024
_REAL = re.compile(r"[-+]?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_LARGEST_F32 = 3.4028235e38


@dataclass(frozen=True)
class Grammar(Generic[T]):
    """`read` raises InputError on bad text; `form` is what the help shows."""

    form: str
    read: Callable[[str], T]
    show: Callable[[T], str] = str


def choice(*names: str, aliases: Mapping[str, str] | None = None, prefix: str = "") -> Grammar[str]:
    """One of `names`, in any letter case and with an optional prefix."""
    spellings = {name.lower(): name for name in names} | dict(aliases or {})

    def read(text: str) -> str:
        name = spellings.get(text.lower().removeprefix(prefix))
        if name is None:
            raise InputError(
                f"{quoted(text)} is not one of {', '.join(names)}{suggestion(text, names)}"
            )
        return name

    return Grammar("|".join(names), read)


def matching(form: str, pattern: str) -> Grammar[str]:
    """Text that matches a regular expression, in any letter case."""

    def read(text: str) -> str:
        if not re.fullmatch(pattern, text, re.IGNORECASE):
            raise InputError(f"{quoted(text)} does not have the form {form}")
        return text.lower()

    return Grammar(form, read)


def integer(least: int = 0, most: int = LARGEST_INTEGER) -> Grammar[int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,20}", text) or not least <= int(text) <= most:
            raise InputError(f"{quoted(text)} is not a whole number from {least} to {most}")
        return int(text)

    return Grammar("N", read)


def real(least: float = -_LARGEST_F32) -> Grammar[float]:
    def read(text: str) -> float:
        if not _REAL.fullmatch(text) or abs(float(text)) > _LARGEST_F32:
            raise InputError(f"{quoted(text)} is not a finite number")
        if float(text) < least:
            raise InputError(f"{text} is less than {least:g}")
        return float(text)

    return Grammar("X", read, show_real)


def show_real(value: float) -> str:
    """Format like C's %g, but with more digits where six would read back as a different f32."""
    short = f"{value:g}"
    return short if struct.pack("f", float(short)) == struct.pack("f", value) else repr(value)


def per_tensor(grammar: Grammar[T], *tensors: str) -> Grammar[tuple[T, ...]]:
    """One value for each tensor, joined by colons; a single value stands for them all."""
    form = ":".join(tensors)

    def read(text: str) -> tuple[T, ...]:
        fields = text.split(":")
        if len(fields) not in (1, len(tensors)):
            raise InputError(f"expected one value or {len(tensors)} ({form}), not {len(fields)}")
        return tuple(map(grammar.read, fields)) * (len(tensors) // len(fields))

    return Grammar(form, read, lambda values: ":".join(map(grammar.show, values)))


def per_input(grammar: Grammar[T]) -> Grammar[tuple[T, ...]]:
    """Any number of values, joined by colons."""

    def read(text: str) -> tuple[T, ...]:
        if text.count(":") >= MOST_SOURCES:
            raise InputError(f"more values than the limit of {MOST_SOURCES} sources")
        return tuple(map(grammar.read, text.split(":")))

    return Grammar(f"{grammar.form}:..", read, lambda values: ":".join(map(grammar.show, values)))


def letters(alphabet: str, aliases: Mapping[str, str] | None = None) -> Grammar[str]:
    """The grammar of flag letters, in any order and case. They print in the order of `alphabet`."""
    letter = choice(*alphabet, aliases=aliases)

    def read(text: str) -> str:
        given = "".join(map(letter.read, text))
        return "".join(each for each in alphabet if each in given)

    return Grammar(f"[{alphabet}]", read)


def _read_strides(text: str) -> tuple[int, ...]:
    return tuple(map(integer(0, 2**62).read, text.lower().split("x"))) if text else ()


def _read_fixed_tag(text: str) -> str:
    if text == tags.ANY:
        raise InputError("this tensor needs a layout, such as abx, axb or aBx16b")
    return tags.validate(text)


def _read_names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, re.sub("[\"']", "", text).split(",")))


_TRUTH = choice("true", "false", aliases={"1": "true", "0": "false"})

TEXT: Grammar[str] = Grammar("TEXT", str)
NAMES = Grammar("A,B", _read_names, ",".join)
BOOLEAN: Grammar[bool] = Grammar(
    "true|false", lambda text: _TRUTH.read(text) == "true", lambda value: str(value).lower()
)
DATA_TYPE = Grammar("TYPE", choice(*dtypes.ONEDNN_TYPES, prefix="dnnl_").read)
OPTIONAL_DATA_TYPE = Grammar("TYPE", choice(*dtypes.ONEDNN_TYPES, "undef", prefix="dnnl_").read)
TAG = Grammar("TAG", tags.validate)
FIXED_TAG = Grammar("TAG", _read_fixed_tag)
STRIDES = Grammar("AxBx..", _read_strides, lambda strides: "x".join(map(str, strides)))
