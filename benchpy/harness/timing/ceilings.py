"""The machine's peak rates, measured with the same threads, vectors and memory as the kernels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchpy.backends.native.common.kernels import FLOAT_BYTES, kernels_for
from benchpy.backends.protocol import Plan
from benchpy.devices.device import Placement
from benchpy.devices.host import Host
from benchpy.harness.timing.loop import TimingLoop

_SECONDS = 0.3
_TURNS = 200_000


def gflops(isa: str, threads: int) -> float:
    call = partial(kernels_for(isa).lib.peak_multiply_add, threads, _TURNS)
    return float(call()) / _nanoseconds(call)


def copy_gbps(isa: str, threads: int, nbytes: int) -> float:
    """The rate of a copy that moves `nbytes` in all: half read, half written."""
    kernels, count = kernels_for(isa), nbytes // 2 // FLOAT_BYTES
    buffers = [Host().allocate(count * FLOAT_BYTES, Placement.TIMING) for _ in range(2)]
    pointers = (kernels.pointer(each.bytes.view(np.float32)) for each in buffers)
    return nbytes / _nanoseconds(partial(kernels.lib.peak_copy, threads, *pointers, count))


def _nanoseconds(call: Callable[[], object]) -> float:
    loop = TimingLoop(Host(), [Plan("peak", call, dict)])
    loop.warm_up(batches=True)
    return min(loop.sample(_SECONDS, most=100_000)) * 1e6
