"""What the harness needs from the place where kernels run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from typing import Any, Protocol

from benchpy.tensors.dtypes import Array

# Nothing within this distance of a buffer's pages can be read or written.
GUARD_BYTES = 256 << 10


class Placement(Enum):
    """A buffer cannot touch a guard page at both ends, unless it fills whole pages."""

    FLUSH_END = auto()
    FLUSH_START = auto()
    # Aligned, and on huge pages if it is large.
    TIMING = auto()
    # Only the pages that are touched take memory. It starts out as zeros, not as poison.
    SPARSE = auto()


class Buffer(Protocol):
    """Memory on a device, between pages that fault on any access. It starts out as poison."""

    @property
    def bytes(self) -> Any:
        """The memory as a kernel gets it: a numpy array, or on a GPU a torch tensor."""

    @property
    def address(self) -> int: ...

    def download(self) -> Array:
        """The contents, as bytes on the host."""

    def editing(self, reads: bool = True) -> AbstractContextManager[Array]:
        """The contents as bytes on the host, which are uploaded again when the block ends.

        Unless the block `reads`, it must write all of them.
        """

    def peek(self, offset: int) -> int:
        """Read one byte."""

    def poke(self, offset: int, value: int) -> None:
        """Write one byte."""

    def make_read_only(self) -> None:
        """From now on a kernel's write faults. `editing` still works."""

    def is_overrun(self) -> bool:
        """Whether something wrote between the buffer and the guard page that it does not touch."""


class Device(Protocol):
    # In seconds. Calls are batched until a sample takes this long.
    shortest_sample: float

    def allocate(self, nbytes: int, placement: Placement) -> Buffer:
        """Raises MemoryError if there is no room."""

    def synchronize(self) -> None:
        """Wait until all work on the device is done."""

    def time_calls(self, run: Callable[[], object], calls: int) -> float:
        """The seconds that so many calls in a row take."""

    def cache_flusher(self, buffers: Sequence[Buffer], tlb_bytes: int) -> Callable[[], None]:
        """A function that evicts the buffers from all caches, and `tlb_bytes` of pages' entries."""


class Gpu(Device, Protocol):
    """A device whose work runs in streams, after the call that launched it has returned."""

    def run_between(
        self, run: Callable[[], object], inputs: Sequence[Buffer], reuses: Sequence[Buffer]
    ) -> None:
        """Run in a busy stream. The inputs are written just before, and `reuses` just after.

        Work on another stream sees wrong inputs, unless it waits for this one and is waited for.
        """

    def fault(self) -> str:
        """The error that has ended all work on the device in this process, if there is one."""

    def is_out_of_memory(self, error: BaseException) -> bool: ...


class DeviceMemoryError(MemoryError):
    """A GPU has no room for a buffer."""
