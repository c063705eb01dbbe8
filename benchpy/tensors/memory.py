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

_HUGE_PAGE = 2 << 20
_PROT_NONE = 0
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Placement(Enum):
    """A buffer cannot touch a guard page at both ends, unless it fills whole pages."""

    FLUSH_END = auto()
    FLUSH_START = auto()
    TIMING = auto()


def allocate(nbytes: int, placement: Placement) -> Array:
    """Return poisoned bytes, on pages of their own between two that fault on any access."""
    pages = _round_up(nbytes, mmap.PAGESIZE)
    huge = nbytes >= (_HUGE_PAGE // 8 if placement is Placement.TIMING else _HUGE_PAGE)
    alignment = _HUGE_PAGE if huge else mmap.PAGESIZE
    if placement is Placement.TIMING:
        pages = _round_up(nbytes, alignment)
    try:
        mapping = mmap.mmap(-1, pages + alignment + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot map {nbytes} bytes") from error
    if huge:
        with suppress(OSError):  # Linux may be built without huge pages.
            mapping.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(mapping, np.uint8)
    first = _round_up(address(whole) + 1, alignment) - address(whole)
    _protect(address(whole) + first - mmap.PAGESIZE, mmap.PAGESIZE, _PROT_NONE)
    _protect(address(whole) + first + pages, mmap.PAGESIZE, _PROT_NONE)
    if placement is Placement.FLUSH_END:
        first += pages - nbytes
    buffer = whole[first : first + nbytes]
    buffer.fill(POISON)
    return buffer


def freeze(buffer: Array) -> None:
    """Make a buffer from `allocate` read-only, for C code too."""
    if buffer.size:
        lead = address(buffer) % mmap.PAGESIZE
        _protect(address(buffer) - lead, lead + buffer.nbytes, mmap.PROT_READ)
    buffer.flags.writeable = False


def address(buffer: Array) -> int:
    return int(buffer.__array_interface__["data"][0])


def _protect(start: int, nbytes: int, access: int) -> None:
    if _libc.mprotect(start, nbytes, access):
        raise MemoryError(f"mprotect: {os.strerror(ctypes.get_errno())}")


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
