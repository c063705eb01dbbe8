"""`--cold-cache`: what happens, untimed, before each timed call."""

import mmap
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from benchpy.errors import Unsupported
from benchpy.harness.check.context import GuardedContext
from benchpy.kernels.isa import runtime
from benchpy.syntax.cold_cache import ColdCache
from benchpy.tensors.memory import is_poison


def evictor(wanted: ColdCache, context: GuardedContext) -> Callable[[], None] | None:
    """For a plan that has not run yet, so that its packed weights are the only scratch in use."""
    if wanted == ColdCache():
        return None
    if context.engine != "cpu":
        raise Unsupported("Case not supported: --cold-cache on a GPU")
    buffers = [
        data
        for name, data in context.buffers()
        if wanted.mode == "all"
        or (wanted.mode == "wei" and "weights" in name)
        or (wanted.mode == "wei" and name == "scratch" and not is_poison(data))
    ]
    kernels = runtime()
    extents = [(kernels.ffi.from_buffer(each), each.size) for each in buffers]
    # Never written, these pages all map the one page of zeros: they take TLB entries, not memory.
    try:
        pages = mmap.mmap(-1, wanted.tlb_bytes or 1, mmap.MAP_PRIVATE, mmap.PROT_READ)
    except OSError as error:
        raise MemoryError from error
    with suppress(OSError):  # Linux may be built without huge pages.
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    byte_of_each_page = np.frombuffer(pages, np.uint8)[:: mmap.PAGESIZE]

    def evict() -> None:
        for extent in extents:
            kernels.lib.evict(*extent)
        byte_of_each_page.max()

    return evict
