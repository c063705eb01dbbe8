"""What a worker was doing, in memory that outlives it: the data, the buffers, and any fault."""

import json
import mmap
import os
from contextlib import suppress
from struct import Struct
from typing import Any, NamedTuple, Self

from benchpy.devices.device import GUARD_BYTES
from benchpy.harness.process import crash_site
from benchpy.kernels.isa import runtime

_ADDRESS_BYTES, _SIZE = 8, 1 << 20
_MOST_BUFFERS = 4096
# The `Site` of faults.c. It lies at the end, which an older benchpy's worker leaves as zeros.
_SITE = Struct("QQ4096s4096s")
_SITE_START = _SIZE - _SITE.size


class Extent(NamedTuple):
    name: str
    address: int
    size: int


class CrashRecord:
    """The address of a fault, written by faults.c, then one line of JSON, and last its site."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory = mmap.mmap(descriptor, _SIZE)

    @classmethod
    def create(cls) -> Self:
        descriptor = os.memfd_create("benchpy")
        os.ftruncate(descriptor, _SIZE)
        return cls(descriptor)

    def close(self) -> None:
        self._memory.close()
        os.close(self.descriptor)

    def catch_faults(self) -> None:
        kernels = runtime()
        self._slot = kernels.ffi.from_buffer("uint64_t[]", self._memory)
        kernels.lib.record_faults(self._slot)

    def note(self, data_set: tuple[str, int] | None, buffers: list[Extent]) -> None:
        line = json.dumps([data_set, buffers[:_MOST_BUFFERS]]).encode() + b"\n"
        self._memory[: _ADDRESS_BYTES + len(line)] = bytes(_ADDRESS_BYTES) + line
        self._memory[_SITE_START] = 0

    def data_set(self) -> tuple[str, int] | None:
        """The fill, and the number of its data set."""
        found = self._noted()[0]
        return (found[0], found[1]) if found else None

    def fault(self) -> str:
        """A line on the buffer that a fault was at, and one on its function, where known."""
        return "\n".join(filter(None, [self._buffer(), self._site()]))

    def _site(self) -> str:
        is_set, instruction, *texts = _SITE.unpack_from(self._memory, _SITE_START)
        mapping, function = (os.fsdecode(each.partition(b"\0")[0]) for each in texts)
        return crash_site.described(instruction, mapping, function) if is_set else ""

    def _buffer(self) -> str:
        at = memoryview(self._memory[:_ADDRESS_BYTES]).cast("Q")[0]
        for name, start, size in self._noted()[1]:
            if start <= at < start + size:
                return f"the kernel wrote to the input {name}, at byte {at - start}"
            if 0 < start - at <= GUARD_BYTES:
                return f"the kernel reached {start - at} bytes before the start of {name}"
            if 0 <= at - start - size < GUARD_BYTES:
                return f"the kernel reached past the end of {name}: byte {at - start} of {size}"
        return ""

    def _noted(self) -> Any:
        with suppress(ValueError):  # It died before or while it wrote.
            return json.loads(
                self._memory[_ADDRESS_BYTES : self._memory.find(b"\n", _ADDRESS_BYTES)]
            )
        return None, []
