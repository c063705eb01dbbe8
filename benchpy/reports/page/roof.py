"""The two ceilings of a roofline."""

from contextlib import closing, suppress
from typing import NamedTuple

import pandas as pd

from benchpy.devices import machine
from benchpy.errors import InputError
from benchpy.harness.peaks import gpu_names, measured_gpu_peaks, measured_peaks
from benchpy.harness.process.supervisor import Worker, WorkerLost
from benchpy.reports import figures


class Roof(NamedTuple):
    gflops: float
    gbps: float
    origin: str


def of(cases: pd.DataFrame) -> Roof:
    """Measure the peaks if the reports come from this CPU or GPU, or else use their best rates."""
    threads = int(max(float(each or 0) for each in cases.threads.unique()))
    if set(cases.cpu) == {machine.cpu_name()} and 0 < threads <= machine.default_threads():
        isa = cases.isa.iloc[0] if cases.isa.nunique() == 1 else ""
        with suppress(InputError, WorkerLost), closing(Worker("native", threads, isa)) as worker:
            origin = "the f32 peak and a copy beyond the caches"
            origin += f", measured with {figures.threads(threads)}"
            return Roof(*measured_peaks(worker)[:2], origin)
    elif cases.cpu.nunique() == 1 and cases.repro.str.contains("--engine=gpu").all():
        with suppress(InputError, WorkerLost), closing(Worker("torch", 1)) as worker:
            worker.greeting()
            if (name := cases.cpu.iloc[0]) in (names := gpu_names(worker)):
                is_narrow = bool(cases.problem.str.contains("f16|f8_|tf32").any())
                origin = (
                    f"the GPU's {'bf16' if is_narrow else 'f32'} peak and a copy beyond its cache"
                )
                return Roof(*measured_gpu_peaks(worker, names.index(name), is_narrow)[:2], origin)
    origin = "the highest rates in these reports, since they come from another machine"
    return Roof(cases.gflops.max(), cases.gbps.max(), origin)
