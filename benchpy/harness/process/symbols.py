"""Finds the function at a place in an ELF file, from its symbol tables."""

import mmap
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from struct import Struct
from struct import error as StructError
from typing import NamedTuple

# 64 bits, little-endian.
_MAGIC = b"\x7fELF\x02\x01"
# Each format reads only the fields that are named where it is unpacked.
_HEADER, _SEGMENT = Struct("<32xQQ8xH2xH"), Struct("<I4xQQ8xQ16x")
_SECTION, _SYMBOL = Struct("<4xI16xQQI20x"), Struct("<IBxHQQ")
_LOADED_SEGMENT, _SYMBOL_TABLES, _FUNCTION = 1, (2, 11), 2


class Place(NamedTuple):
    # The address that objdump and addr2line use for it.
    address: int
    # Empty if no symbol covers it.
    function: str


def place_at(path: Path, offset: int) -> Place | None:
    """The place of the byte at this offset in the file, or None if the file cannot be read."""
    with (
        suppress(OSError, ValueError, IndexError, StructError),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        if data[: len(_MAGIC)] != _MAGIC:
            return None
        segments, sections, segment_count, section_count = _HEADER.unpack_from(data)
        for kind, start, address, size in _table(data, _SEGMENT, segments, segment_count):
            if kind == _LOADED_SEGMENT and start <= offset < start + size:
                address += offset - start
                listed = _table(data, _SECTION, sections, section_count)
                return Place(address, _function_at(data, listed, address))
    return None


def demangled(name: str) -> str:
    """A C++ function's name as it was written, if binutils are installed."""
    if name.startswith("_Z") and (program := shutil.which("c++filt")):
        with suppress(OSError, subprocess.SubprocessError):
            command = [program, "--no-params", name]
            return subprocess.check_output(command, text=True, timeout=10).strip()
    return name


def _table(data: mmap.mmap, entry: Struct, start: int, count: int) -> list[tuple[int, ...]]:
    return list(entry.iter_unpack(data[start : start + count * entry.size]))


def _function_at(data: mmap.mmap, sections: list[tuple[int, ...]], address: int) -> str:
    for kind, start, size, names_section in sections:
        if kind not in _SYMBOL_TABLES:
            continue
        for name, flags, section, first, length in _SYMBOL.iter_unpack(data[start : start + size]):
            if flags & 0xF == _FUNCTION and section and first <= address < first + length:
                name += sections[names_section][1]
                return data[name : data.find(b"\0", name)].decode(errors="replace")
    return ""
