"""What the harness needs from the place where kernels run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Protocol

from benchpy.tensors.dtypes import Array

# Nothing within this distance of a buffer's pages can be read or written.
GUARD_BYTES = 256 << 10


class Placement(Enum):
    """A buffer cannot touch a guard page at both ends, unless it fills whole pages."""

    FLUSH_END = auto()
    FLUSH_START = auto()
    # Aligned, and on huge pages if it is large.
    TIMING = auto()


class Buffer(Protocol):
    """Memory on a device, between pages that fault on any access. It starts out as poison."""

    @property
    def bytes(self) -> Array:
        """The memory as a kernel gets it."""

    @property
    def address(self) -> int: ...

    def download(self) -> Array:
        """The contents, as bytes on the host."""

    def editing(self) -> AbstractContextManager[Array]:
        """The contents as bytes on the host, which are uploaded again when the block ends."""

    def peek(self, offset: int) -> int:
        """Read one byte."""

    def poke(self, offset: int, value: int) -> None:
        """Write one byte."""

    def make_read_only(self) -> None:
        """From now on a kernel's write faults. `editing` still works."""

    def is_overrun(self) -> bool:
        """Whether something wrote between the buffer and the guard page that it does not touch."""


class Device(Protocol):
    def allocate(self, nbytes: int, placement: Placement) -> Buffer:
        """Raises MemoryError if there is no room."""

    def time_calls(self, run: Callable[[], object], calls: int) -> float:
        """The seconds that so many calls in a row take."""

    def time_each(self, runs: Sequence[Callable[[], object]], clock: list[float]) -> None:
        """Call each once. Append the time in seconds to `clock` at the start and after each."""

    def cache_flusher(self, buffers: Sequence[Buffer], tlb_bytes: int) -> Callable[[], None]:
        """A function that evicts the buffers from all caches, and `tlb_bytes` of pages' entries."""
