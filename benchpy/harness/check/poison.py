"""Memory that a kernel allocates holds NaN, so that an element it leaves unwritten shows.

Otherwise a new page holds zeros, and a reused block may hold the previous call's right result.
"""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

# With this setting glibc fills each new block with the complement of the low byte, so with 0xFF.
# That is a NaN in every float type that has one. numpy and PyTorch get their memory from it.
_M_PERTURB, _ALL_ONES = -6, 0x100
# numpy and glibc each keep up to seven small blocks of a size, which are reused as they are.
_CACHED_BYTES, _CACHED_BLOCKS = 1040, 14
_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)


@contextmanager
def poisoned_allocations(output_bytes: Sequence[int]) -> Iterator[None]:
    """Caches of freed blocks are filled with poisoned ones of the outputs' sizes."""
    small = [size for size in output_bytes if size <= _CACHED_BYTES] * _CACHED_BLOCKS
    blocks = [np.full(size, 0xFF, np.uint8) for size in small]
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        blocks += [torch.full([n], 0xFF, dtype=torch.uint8, device="cuda") for n in output_bytes]
    del blocks
    _mallopt(_M_PERTURB, _ALL_ONES)
    try:
        yield
    finally:
        _mallopt(_M_PERTURB, 0)
