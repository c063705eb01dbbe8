"""Finding batch files and splitting them into words."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from benchpy.errors import InputError, quoted
from benchpy.text import STANDARD_INPUT, read_text

LARGEST_FILE = 128 << 20

_spec = find_spec("benchpy.inputs")
assert _spec and _spec.origin
BUNDLED = Path(_spec.origin).parent
_BUNDLED_PREFIX = f"{BUNDLED.resolve()}/"


class Word(NamedTuple):
    """One word of input and its position.

    For a command-line argument, `file` is empty and `line` is the argument's number.
    """

    text: str
    file: str
    line: int

    def error(self, cause: object) -> InputError:
        place = f"{self.file}:{self.line}" if self.file else f"argument {self.line}"
        return InputError(f"{place}: {quoted(self.text)}: {cause}")


class BatchFile(NamedTuple):
    path: str
    identity: str
    text: str

    @property
    def is_bundled(self) -> bool:
        return self.identity.startswith(_BUNDLED_PREFIX)

    def words(self) -> Iterator[Word]:
        """Split at white space, drop comments, and join the words that a backslash connects."""
        name = "<stdin>" if self.path == STANDARD_INPUT else self.path
        pieces: list[str] = []
        start = 0
        for number, line in enumerate(StringIO(self.text, newline=None), 1):
            parts = line.split()
            for part, following in zip(parts, [*parts[1:], ""], strict=False):
                if part.startswith("#"):
                    break
                start = start if pieces else number
                pieces.append(part.removesuffix("\\"))
                if not part.endswith("\\") and following != "\\":
                    yield Word("".join(pieces), name, start)
                    pieces = []
        if any(pieces):
            raise Word("".join(pieces), name, start).error("the file ends after a backslash")


class BatchFiles:
    """Reads each file once, so that a pipe or an edited file is the same on the second pass."""

    def __init__(self) -> None:
        self._read: dict[str, BatchFile] = {}
        # File system look-ups would take most of the time of a deep include, so they are cached.
        self._is_file = lru_cache(maxsize=4096)(_is_file)

    def find(self, name: str, folders: Iterable[str], driver: str) -> str | None:
        """Look for a name as given, then in `folders`, then among the bundled files."""
        if name == STANDARD_INPUT:
            return name
        for folder in ("", *folders, *([str(BUNDLED / driver)] if driver else [])):
            if path := self._find_in(folder, name):
                return path
        inside = name.removeprefix("inputs/")
        return self._find_in(str(BUNDLED), inside) if "/" in inside else None

    def read(self, path: str) -> BatchFile:
        if path not in self._read:
            text = read_text(path, "batch file", LARGEST_FILE)
            self._read[path] = BatchFile(path, os.path.realpath(path), text)
        return self._read[path]

    def paths(self) -> list[str]:
        return [path for path in self._read if path != STANDARD_INPUT]

    def _find_in(self, folder: str, name: str) -> str | None:
        path = os.path.join(folder, name)  # noqa: PTH118
        return path if path in self._read or self._is_file(path) else None


def bundled_names(driver: str) -> list[str]:
    return sorted(path.name for path in (BUNDLED / driver).glob("*"))


def _is_file(path: str) -> bool:
    """Whether this is a file or a pipe. os.path is used because pathlib raises on a long name."""
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112
