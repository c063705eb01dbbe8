"""The machine's ceilings, as a `native` worker measures them, and a GPU's."""

from itertools import count, takewhile
from typing import NamedTuple

from benchpy.devices import machine
from benchpy.harness.process.messages import FindGpu, MeasureGpu, MeasureMachine
from benchpy.harness.process.supervisor import Worker

_LONGEST_MEASUREMENT = 120.0
_BEYOND_CACHES = 1 << 30


class Peaks(NamedTuple):
    gflops: float
    gbps: float
    # What the copy behind `gbps` read and wrote.
    copied_bytes: int


def measured_peaks(worker: Worker) -> Peaks:
    nbytes = min(_BEYOND_CACHES, machine.free_memory() // 4)
    peak = worker.ask(MeasureMachine([nbytes]), _LONGEST_MEASUREMENT)
    return Peaks(peak.gflops, peak.gbps[0], nbytes)


def gpu_names(worker: Worker) -> list[str]:
    """Those that a worker of the `torch` back end finds."""
    found = (worker.ask(FindGpu(index), _LONGEST_MEASUREMENT) for index in count())
    return [each.name for each in takewhile(lambda each: each.error is None, found)]


def measured_gpu_peaks(worker: Worker, index: int, on_tensor_cores: bool) -> Peaks:
    request = MeasureGpu(index, "bfloat16" if on_tensor_cores else "float32", [_BEYOND_CACHES])
    peak = worker.ask(request, _LONGEST_MEASUREMENT)
    return Peaks(peak.gflops, peak.gbps[0], _BEYOND_CACHES)
