"""Whether the code that a worker has loaded is still what is on disk."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchpy.backends import USER_MODULE
from benchpy.harness.process.libraries import mapped_code

# A user's file may compile these when it is imported.
_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")


class LoadedFiles:
    def __init__(self) -> None:
        self._versions: dict[str, object] = {}

    def have_changed(self) -> bool:
        """Whether a file has changed since the first time that this was asked with it loaded."""
        if any(_version(path) != version for path, version in self._versions.items()):
            return True
        self._versions |= {path: _version(path) for path in {*_loaded()} - self._versions.keys()}
        return False


def _loaded() -> Iterator[str]:
    """Python modules, shared libraries, and the C sources beside a user's file."""
    for module in list(sys.modules.values()):
        if isinstance(path := getattr(module, "__dict__", {}).get("__file__"), str):
            yield path
    yield from mapped_code()
    if users_file := getattr(sys.modules.get(USER_MODULE), "__file__", None):
        beside = Path(users_file).parent.iterdir()
        yield from (str(each) for each in beside if each.suffix in _SOURCE_SUFFIXES)


def _version(path: str) -> object:
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
