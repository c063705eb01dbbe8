"""The machine's peak rates, measured with the same threads, vectors and memory as the kernels."""

from collections.abc import Callable
from functools import partial
from math import ceil

import numpy as np

from benchpy.backends.native.common.kernels import FLOAT_BYTES, kernels_for
from benchpy.devices.clock import perf_counter
from benchpy.devices.device import Placement
from benchpy.devices.host import Host

_SECONDS, _SHORTEST_BATCH = 0.3, 200e-6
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
    """The least time of a call. Short calls are timed in batches."""
    host = Host()
    call()
    calls = ceil(_SHORTEST_BATCH / host.time_calls(call, 1))
    times, deadline = [host.time_calls(call, calls)], perf_counter() + _SECONDS
    while perf_counter() < deadline:
        times.append(host.time_calls(call, calls))
    return min(times) / calls * 1e9
