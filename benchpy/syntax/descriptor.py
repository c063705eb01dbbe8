"""The keyed form of a descriptor: `mb8ic3_ih227n"name"`."""

import re
from collections.abc import Collection

from benchpy.errors import InputError, quoted, suggestion
from benchpy.syntax.values import integer

_PAIR = re.compile(r"([a-z]+)([0-9]+)_?", re.ASCII | re.IGNORECASE)
_NUMBER = integer()


def read_keyed(word: str, keys: Collection[str]) -> tuple[dict[str, int], str]:
    """Return a descriptor's numbers by key, and its name."""
    numbers: dict[str, int] = {}
    position = 0
    while position < len(word) and word[position] not in "nN":
        pair = _PAIR.match(word, position)
        if not pair:
            raise InputError(
                f"expected a key and a whole number, such as ic3, at {quoted(word[position:])}"
            )
        key = pair[1].lower()
        if key not in keys:
            hint = suggestion(key, keys) or f"; the keys are {' '.join(keys)}"
            raise InputError(f"unknown key {quoted(pair[1])}{hint}")
        if key in numbers:
            raise InputError(f"key {key} is given twice")
        numbers[key] = _NUMBER.read(pair[2])
        position = pair.end()
    return numbers, word[position + 1 :]


def require_positive(numbers: dict[str, int], key: str, meaning: str) -> int:
    if key not in numbers:
        raise InputError(f"{key} ({meaning}) is missing")
    if numbers[key] == 0:
        raise InputError(f"{key}0: {meaning} must be at least 1")
    return numbers[key]
