"""The shared libraries that a worker has loaded, as reports name them."""

import os
import re
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from zlib import crc32

from benchpy.results.libraries import SEPARATOR

# What any worker has: the runtimes of C, C++ and OpenMP, and what Python's own modules link to.
_RUNTIME = re.compile(
    r"ld-|lib(c|m|mvec|dl|rt|util|pthread|gcc_s|stdc\+\+|gomp|omp|iomp5|python[0-9]|z|bz2|lzma"
    r"|ffi|ssl|crypto|uuid|expat|mpdec|sqlite3)[.-]|_runtime\.abi3"
)
_OUR_DEPENDENCIES = ("numpy", "scipy", "ml_dtypes", "msgspec", "_cffi_backend")
_PACKAGE = re.compile(r"/(?:site|dist)-packages/([^/.]+)")
# A larger file is known by its size and its time, because reading it would take too long.
_LARGEST_READ = 64 << 20


def mapped_code() -> Iterator[str]:
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        _, permissions, *_, path = line.split(maxsplit=5)
        if "x" in permissions and path.startswith("/"):
            yield path


def loaded_libraries() -> str:
    """PATH#CHECKSUM of each. An installed package, such as PyTorch, stands as its largest one."""
    python, modules = os.path.realpath("/proc/self/exe"), sysconfig.get_path("stdlib")
    largest: dict[str, tuple[int, str]] = {}
    for path in set(mapped_code()) - {python}:
        package = _PACKAGE.search(path)
        is_pythons = not package and ("/lib-dynload/" in path or path.startswith(f"{modules}/"))
        is_ours = package and package[1] in _OUR_DEPENDENCIES
        if not (is_pythons or is_ours or _RUNTIME.match(Path(path).name)):
            size, group = _size(path), package[1] if package else path
            largest[group] = max(largest.get(group, (0, "")), (size, path))
    return SEPARATOR.join(sorted(_named(path) for _, path in largest.values()))


def _size(path: str) -> int:
    with suppress(OSError):
        return Path(path).stat().st_size
    return 0


@cache
def _named(path: str) -> str:
    """A file that was deleted after it was loaded has no checksum."""
    with suppress(OSError):
        status = Path(path).stat()
        if status.st_size > _LARGEST_READ:
            return f"{path}#{crc32(f'{status.st_size} {status.st_mtime_ns}'.encode()):08x}"
        return f"{path}#{crc32(Path(path).read_bytes()):08x}"
    return path
