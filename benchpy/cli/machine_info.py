"""`benchpy info`."""

from collections.abc import Iterator
from contextlib import closing

from benchpy import __version__, backends
from benchpy.errors import InputError
from benchpy.harness import machine
from benchpy.harness.supervisor import Worker

_LONGEST_MEASUREMENT = 120.0
_BEYOND_CACHES = 1 << 30


def describe() -> Iterator[tuple[str, str]]:
    threads = machine.default_threads()
    yield "benchpy", __version__
    yield "cpu", machine.cpu_name()
    yield "threads", str(threads)
    with closing(Worker("native", threads)) as worker:
        yield "instruction sets", ", ".join(worker.greeting()["isas"])
        nbytes = min(_BEYOND_CACHES, machine.free_memory() // 4)
        peak = worker.ask("measure_machine", _LONGEST_MEASUREMENT, copy_bytes=[nbytes])
        yield "peak", f"{peak['gflops']:.0f} GFLOPS (f32, {worker.greeting()['isa']})"
        yield (
            "bandwidth",
            f"{peak['gbps'][0]:.1f} GB/s (a copy; {nbytes >> 20} MiB read or written)",
        )
    for name in backends.BUNDLED:
        with closing(Worker(name, threads)) as worker:
            try:
                yield f"back end {name}", worker.greeting()["description"]
            except InputError as error:
                yield f"back end {name}", str(error).removeprefix(f"--backend={name}: ")
