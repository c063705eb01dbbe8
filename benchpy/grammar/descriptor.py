"""The two forms of a descriptor: keyed, `mb8ic3_ih227n"name"`, and dimensions, `2x16x5x5`."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from benchpy.errors import InputError, quoted, suggestion
from benchpy.grammar.values import MOST_SOURCES, integer, real
from benchpy.tensors.tags import LETTERS

# As in oneDNN. A case with a size above LARGEST_INTEGER is skipped.
_SIZE = integer(0, 2**63 - 1)
_KEY = re.compile(r"[a-z]+", re.ASCII | re.IGNORECASE)
_WHOLE = re.compile(r"([0-9]+)_?")
_REAL = re.compile(r"((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)_?")
_DIMENSIONS = re.compile(r"([0-9]+(?:x[0-9]+)*)(?:_?n(.*))?", re.ASCII | re.IGNORECASE)


def read_keyed(
    word: str, keys: Collection[str], real_keys: Collection[str] = ()
) -> tuple[dict[str, Any], str]:
    """Return a descriptor's numbers by key, and its name. Only `real_keys` take fractions."""
    numbers: dict[str, Any] = {}
    position = 0
    while position < len(word) and word[position] not in "nN":
        written = _KEY.match(word, position)
        key = written[0].lower() if written else ""
        form, grammar = (_REAL, real()) if key in real_keys else (_WHOLE, _SIZE)
        number = written and form.match(word, written.end())
        if not number:
            raise InputError(
                f"expected a key and a number from 0 up, such as mb2, at {quoted(word[position:])}"
            )
        if key not in keys:
            hint = suggestion(key, keys) or f"; the keys are {' '.join(keys)}"
            raise InputError(f"unknown key {quoted(key)}{hint}")
        value = grammar.read(number[1])
        if numbers.setdefault(key, value) != value:
            raise InputError(f"key {key} is given twice, as {numbers[key]} and as {value}")
        position = number.end()
    return numbers, word[position + 1 :]


def read_dimensions(word: str) -> tuple[tuple[int, ...], str]:
    """Return a descriptor's sizes and its name."""
    form = _DIMENSIONS.fullmatch(word)
    if not form and "," in word:
        raise InputError("a list of shapes was replaced by a word for each")
    if not form:
        raise InputError("expected sizes joined by x, such as 2x16x5x5, then perhaps _nNAME")
    sizes = tuple(map(_SIZE.read, form[1].lower().split("x")))
    if len(sizes) > len(LETTERS):
        raise InputError(f"{len(sizes)} dimensions are more than the limit of {len(LETTERS)}")
    return sizes, form[2] or ""


def read_dimension_lists(word: str) -> tuple[list[tuple[int, ...]], str]:
    """Return the sizes of several shapes joined by colons, and the name after the last."""
    shapes, *name = re.split("_?[nN]", word, maxsplit=1)
    if shapes.count(":") >= MOST_SOURCES:
        raise InputError(f"more shapes than the limit of {MOST_SOURCES} sources")
    return [read_dimensions(each)[0] for each in shapes.split(":")], "".join(name)


def require_positive(numbers: Mapping[str, int], key: str, meaning: str) -> int:
    if key not in numbers:
        raise InputError(f"{key} ({meaning}) is missing")
    if numbers[key] == 0:
        raise InputError(f"{key}0: {meaning} must be at least 1")
    return numbers[key]
