"""`benchpy info`."""

from collections.abc import Iterator
from contextlib import closing

from benchpy import __version__, backends
from benchpy.devices import machine
from benchpy.errors import InputError
from benchpy.harness.peaks import gpu_names, measured_gpu_peaks, measured_peaks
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
    gpus: list[tuple[str, str]] = []
    for name in backends.BUNDLED:
        with closing(Worker(name, threads)) as worker:
            try:
                yield f"back end {name}", worker.greeting().description
                if name == "torch":
                    gpus = list(_describe_gpus(worker))
            except InputError as error:
                yield f"back end {name}", str(error).removeprefix(f"--backend={name}: ")
    yield from gpus


def _describe_gpus(worker: Worker) -> Iterator[tuple[str, str]]:
    for index, name in enumerate(gpu_names(worker)):
        plain, tensor_cores = (measured_gpu_peaks(worker, index, each) for each in (False, True))
        yield f"gpu {index}", name
        yield (
            f"gpu {index} peak",
            f"{plain.gflops:.0f} GFLOPS (f32), {tensor_cores.gflops:.0f} (bf16)",
        )
        yield (
            f"gpu {index} bandwidth",
            f"{plain.gbps:.0f} GB/s (a copy; {plain.copied_bytes >> 20} MiB read or written)",
        )
