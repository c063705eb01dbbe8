"""Finds the function at a place in an ELF file, from its symbol tables."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# Elf64_Sym, and STT_FUNC.
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "other", "section", "value", "size"],
        "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
    }
)
_FUNCTION = 2


class Place(NamedTuple):
    # The address that objdump and addr2line use for it.
    address: int
    # Empty if no symbol covers it.
    function: str


def place_at(path: Path, offset: int) -> Place | None:
    """The place of the byte at this offset in the file, or None if the file cannot be read."""
    from elftools.common.exceptions import ELFError  # Slow to import, and only a crash needs it.
    from elftools.elf.elffile import ELFFile

    with suppress(OSError, ELFError), path.open("rb") as file:
        elf: Any = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            if 0 <= offset - segment["p_offset"] < segment["p_filesz"]:
                address = segment["p_vaddr"] + offset - segment["p_offset"]
                return Place(address, _function_at(elf, address))
    return None


def demangled(name: str) -> str:
    """A C++ function's name as it was written, if binutils are installed."""
    if name.startswith("_Z") and (program := shutil.which("c++filt")):
        with suppress(OSError, subprocess.SubprocessError):
            command = [program, "--no-params", name]
            return subprocess.check_output(command, text=True, timeout=10).strip()
    return name


def _function_at(elf: Any, address: int) -> str:
    """pyelftools would take 16 seconds to go through PyTorch's symbols, so numpy searches them."""
    for table in (*elf.iter_sections("SHT_DYNSYM"), *elf.iter_sections("SHT_SYMTAB")):
        symbols = np.frombuffer(table.data(), _SYMBOL)
        is_function = (symbols["info"] & 0xF == _FUNCTION) & (symbols["section"] > 0)
        covers = (symbols["value"] <= address) & (address < symbols["value"] + symbols["size"])
        for index in np.flatnonzero(is_function & covers):
            return str(table.get_symbol(int(index)).name)
    return ""
