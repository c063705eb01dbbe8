"""The CPU as a device: buffers against a guard page for checks, and on huge pages for timing."""

import ctypes
import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat

import numpy as np

from benchpy.devices.bound_call import BoundCall
from benchpy.devices.clock import perf_counter
from benchpy.devices.device import GUARD_BYTES, Buffer, Placement
from benchpy.devices.machine import last_cache_bytes
from benchpy.kernels.isa import runtime
from benchpy.tensors.bits import POISON, address, is_poison
from benchpy.tensors.dtypes import Array

_HUGE_PAGE = 2 << 20
_PROT_NONE, _MAP_NORESERVE = 0, 0x4000
# A tensor that is spread out has 2^31 elements or more. The other buffers of its plan are smaller.
_LARGEST_DENSE = 1 << 31
# An offset that wraps round lands in these zeros before it, and so gives a mismatch, not a crash.
_WRAPPED_BYTES = 4 << 31
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Host:
    """Implements `Device`."""

    # Reading the clock takes about 50 ns, which is 0.1% of this.
    shortest_sample = 50e-6
    # Whether a write to an input faults. Otherwise the inputs have to be compared after a call.
    protects_inputs = True

    def allocate(self, nbytes: int, placement: Placement) -> Buffer:
        is_sparse = placement is Placement.SPARSE and nbytes > _LARGEST_DENSE
        return _SparseBuffer(nbytes) if is_sparse else HostBuffer(nbytes, placement)

    def synchronize(self) -> None:
        pass

    def time_calls(self, run: Callable[[], object], calls: int) -> float:
        if isinstance(run, BoundCall):
            start = perf_counter()
            run.repeat(calls)
            return perf_counter() - start
        turns = repeat(None, calls)
        start = perf_counter()
        for _ in turns:
            run()
        return perf_counter() - start

    def time_each(self, runs: Sequence[Callable[[], object]], clock: list[float]) -> None:
        """Call each once. Append the time in seconds to `clock` at the start and after each."""
        clock.append(perf_counter())
        for run in runs:
            run()
            clock.append(perf_counter())

    def cache_flusher(self, buffers: Sequence[Buffer], tlb_bytes: int) -> Callable[[], None]:
        kernels = runtime()
        extents = [(kernels.ffi.from_buffer(each.bytes), each.bytes.size) for each in buffers]
        # These pages are never written, so they all map the one page of zeros. Reading them takes
        # TLB entries, but no memory.
        try:
            pages = mmap.mmap(-1, tlb_bytes or 1, mmap.MAP_PRIVATE, mmap.PROT_READ)
        except OSError as error:
            raise MemoryError from error
        with suppress(OSError):  # Linux may be built without huge pages.
            pages.madvise(mmap.MADV_NOHUGEPAGE)
        byte_of_each_page = np.frombuffer(pages, np.uint8)[:: mmap.PAGESIZE]

        def flush() -> None:
            for extent in extents:
                kernels.lib.evict(*extent)
            byte_of_each_page.max()

        return flush


def sweeping_flusher(flush: Callable[[], None], kept: Sequence[Buffer]) -> Callable[[], None]:
    """For memory whose place is unknown: read enough to displace it, and then `kept` again."""
    other_data = np.ones(2 * last_cache_bytes() // 8)

    def sweep() -> None:
        other_data.max()
        for each in kept:
            each.bytes.max(initial=0)
        flush()

    return sweep


class HostBuffer:
    """Implements `Buffer`. The host needs no copies, so it hands out the memory itself."""

    def __init__(self, nbytes: int, placement: Placement) -> None:
        timing = placement is Placement.TIMING
        huge = nbytes >= (_HUGE_PAGE // 8 if timing else _HUGE_PAGE)
        alignment = _HUGE_PAGE if huge else mmap.PAGESIZE
        length = _round_up(nbytes, alignment if timing else mmap.PAGESIZE)
        self._pages = _guarded_pages(length, alignment)
        self._pages.fill(POISON)
        self._is_read_only = False
        self._first = length - nbytes if placement is Placement.FLUSH_END else 0
        self.bytes = self._pages[self._first : self._first + nbytes]
        self.address = address(self.bytes)

    def download(self) -> Array:
        return self.bytes

    @contextmanager
    def editing(self, reads: bool = True) -> Iterator[Array]:
        if self._is_read_only:
            _protect(self._pages, mmap.PROT_READ | mmap.PROT_WRITE)
        yield self.bytes
        if self._is_read_only:
            self.make_read_only()

    def peek(self, offset: int) -> int:
        return int(self.bytes[offset])

    def poke(self, offset: int, value: int) -> None:
        self.bytes[offset] = value

    def make_read_only(self) -> None:
        _protect(self._pages, mmap.PROT_READ)
        self._is_read_only = True

    def is_overrun(self) -> bool:
        before, after = self._pages[: self._first], self._pages[self._first + len(self.bytes) :]
        return not is_poison(before if self._first else after[: mmap.PAGESIZE])


class _SparseBuffer(HostBuffer):
    def __init__(self, nbytes: int) -> None:
        # Shared pages do not count against a limit on the size of a process's data.
        try:
            mapping = mmap.mmap(-1, _WRAPPED_BYTES + nbytes, mmap.MAP_SHARED | _MAP_NORESERVE)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"cannot reserve {nbytes} bytes of addresses") from error
        self.bytes = self._pages = np.frombuffer(mapping, np.uint8)[_WRAPPED_BYTES:]
        self.address, self._is_read_only = address(self.bytes), False

    def is_overrun(self) -> bool:
        return False


class CallersHost(Host):
    """For kernels that run in the caller's own process, which a fault would end."""

    protects_inputs = False

    def allocate(self, nbytes: int, placement: Placement) -> Buffer:
        return _BufferWithMargins(nbytes)


class _BufferWithMargins(HostBuffer):
    def __init__(self, nbytes: int) -> None:
        self._pages = np.full(nbytes + 3 * mmap.PAGESIZE, POISON, np.uint8)
        self._first = mmap.PAGESIZE + -address(self._pages) % mmap.PAGESIZE
        self.bytes = self._pages[self._first : self._first + nbytes]
        self.address, self._is_read_only = address(self.bytes), False

    def make_read_only(self) -> None:
        pass

    def is_overrun(self) -> bool:
        margins = self._pages[: self._first], self._pages[self._first + len(self.bytes) :]
        return not all(map(is_poison, margins))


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
