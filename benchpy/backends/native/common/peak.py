"""The machine's ceilings, measured with the same threads, vectors and memory as the kernels."""

from functools import partial

import numpy as np

from benchpy.backends.native.common.kernels import FLOAT_BYTES, Call, kernels_for
from benchpy.harness.timing.loop import Stopwatch
from benchpy.tensors.memory import Buffer, Placement

_SECONDS = 0.3
_TURNS = 200_000


def gflops(isa: str, threads: int) -> float:
    call = partial(kernels_for(isa).lib.peak_multiply_add, threads, _TURNS)
    return float(call()) / _nanoseconds(call)


def copy_gbps(isa: str, threads: int, nbytes: int) -> float:
    """The rate of a copy that moves `nbytes` in all: half read, half written."""
    kernels, count = kernels_for(isa), nbytes // 2 // FLOAT_BYTES
    buffers = [Buffer(count * FLOAT_BYTES, Placement.TIMING).bytes.view(np.float32) for _ in "io"]
    call = partial(kernels.lib.peak_copy, threads, *map(kernels.pointer, buffers), count)
    return nbytes / _nanoseconds(call)


def _nanoseconds(call: Call) -> float:
    stopwatch = Stopwatch(call)
    stopwatch.warm_up(batches=True)
    return min(stopwatch.sample(_SECONDS, most=100_000)) * 1e6
