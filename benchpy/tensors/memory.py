"""Buffers for kernels: against a guard page for checks, on huge pages for timing."""

import ctypes
import mmap
import os
from contextlib import suppress
from enum import Enum, auto

import numpy as np

from benchpy.tensors.dtypes import Array

# Every byte of a fresh buffer. Read as any floating-point type, it is NaN.
POISON = 0xFF
# Every byte of an output before a second call. Read as any type, it is large and finite.
JUNK = 0x7B
# Nothing within this distance of a buffer's pages can be read or written. It takes no memory.
GUARD_BYTES = 256 << 10

_HUGE_PAGE = 2 << 20
_PROT_NONE = 0
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Placement(Enum):
    """A buffer cannot touch a guard page at both ends, unless it fills whole pages."""

    FLUSH_END = auto()
    FLUSH_START = auto()
    TIMING = auto()


class Buffer:
    """Poisoned `bytes`, on pages of their own between others that fault on any access."""

    def __init__(self, nbytes: int, placement: Placement) -> None:
        timing = placement is Placement.TIMING
        huge = nbytes >= (_HUGE_PAGE // 8 if timing else _HUGE_PAGE)
        alignment = _HUGE_PAGE if huge else mmap.PAGESIZE
        length = _round_up(nbytes, alignment if timing else mmap.PAGESIZE)
        self._pages = _guarded_pages(length, alignment)
        self._pages.fill(POISON)
        self._is_frozen = False
        self._first = length - nbytes if placement is Placement.FLUSH_END else 0
        self.bytes = self._pages[self._first : self._first + nbytes]

    def freeze(self) -> None:
        """Make the buffer read-only, for C code too."""
        _protect(self._pages, mmap.PROT_READ)
        self._is_frozen = True

    def thaw(self) -> None:
        if self._is_frozen:
            _protect(self._pages, mmap.PROT_READ | mmap.PROT_WRITE)

    def is_overrun(self) -> bool:
        """Whether something wrote between the buffer and the guard page that it does not touch."""
        before, after = self._pages[: self._first], self._pages[self._first + len(self.bytes) :]
        return not is_poison(before if self._first else after[: mmap.PAGESIZE])


def is_poison(values: Array) -> bool:
    return not values.tobytes().strip(bytes([POISON]))


def same_bits(first: Array, second: Array) -> bool:
    bits = f"u{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _guarded_pages(length: int, alignment: int) -> Array:
    try:
        mapping = mmap.mmap(-1, length + alignment + 2 * GUARD_BYTES, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot map {length} bytes") from error
    if alignment == _HUGE_PAGE:
        with suppress(OSError):  # Linux may be built without huge pages.
            mapping.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(mapping, np.uint8)
    first = _round_up(address(whole) + GUARD_BYTES, alignment) - address(whole)
    for guard in (first - GUARD_BYTES, first + length):
        _protect(whole[guard : guard + GUARD_BYTES], _PROT_NONE)
    return whole[first : first + length]


def _protect(pages: Array, access: int) -> None:
    if pages.size and _libc.mprotect(address(pages), pages.size, access):
        raise MemoryError(f"mprotect: {os.strerror(ctypes.get_errno())}")


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
