"""The machine's ceilings, as a `native` worker measures them."""

from typing import NamedTuple

from benchpy.devices import machine
from benchpy.harness.process.messages import MeasureMachine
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
