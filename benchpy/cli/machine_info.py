"""`benchpy info`."""

from collections.abc import Iterator
from contextlib import closing

from benchpy import __version__, backends
from benchpy.devices import machine
from benchpy.errors import InputError
from benchpy.harness.peaks import measured_peaks
from benchpy.harness.process.supervisor import Worker


def describe() -> Iterator[tuple[str, str]]:
    threads = machine.default_threads()
    yield "benchpy", __version__
    yield "cpu", machine.cpu_name()
    yield "threads", str(threads)
    with closing(Worker("native", threads)) as worker:
        yield "instruction sets", ", ".join(worker.greeting().isas)
        gflops, gbps, nbytes = measured_peaks(worker)
        yield "peak", f"{gflops:.0f} GFLOPS (f32, {worker.greeting().isa})"
        yield "bandwidth", f"{gbps:.1f} GB/s (a copy; {nbytes >> 20} MiB read or written)"
    for name in backends.BUNDLED:
        with closing(Worker(name, threads)) as worker:
            try:
                yield f"back end {name}", worker.greeting().description
            except InputError as error:
                yield f"back end {name}", str(error).removeprefix(f"--backend={name}: ")
