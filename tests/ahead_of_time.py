"""Compiles the triton back end's kernels for a GPU, without one.

python tests/ahead_of_time.py SM WORDS... prints the name of each kernel that those cases launch. It
raises if one does not compile for that generation, or needs more shared memory than it has.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchpy import backends
from benchpy.backends.protocol import GpuTensor
from benchpy.backends.triton.launch import Launch
from benchpy.syntax.job import Job
from benchpy.tensors.dtypes import numpy_type
from benchpy.tensors.layout import Layout

# The bytes that one program may have, by CUDA's programming guide.
SHARED_MEMORY = {80: 163 << 10, 86: 99 << 10, 89: 99 << 10, 90: 227 << 10, 120: 99 << 10}


class Context:
    """Memory that is never touched."""

    engine, outputs = "gpu", dict

    def __init__(self, problem):
        self._specs = problem.tensors()

    def on_device(self, name, preferred="abx"):
        spec = self._specs[name]
        layout = spec.layout or Layout.from_tag(preferred, spec.shape)
        dtype = getattr(torch, numpy_type(spec.dtype).name)
        return GpuTensor(layout, torch.empty(layout.size, dtype=dtype))

    def device_scratch(self, nbytes):
        return torch.empty(nbytes, dtype=torch.uint8)


def compiled(words, generation=90):
    """Each launch of the cases, with its problem and its compiled kernel."""
    launches = []
    Launch.__call__ = lambda launch: launches.append(launch)
    gpu = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", generation, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(gpu)
    for case in Job(words).cases():
        backends.load("triton", "").prepare(case.problem, {}, Context(case.problem)).run()
        for each in launches:
            grid = (each.programs,)
            yield (
                case.problem,
                each,
                each.kernel.warmup(**each.arguments, **each.options, grid=grid),
            )
        launches.clear()


if __name__ == "__main__":
    generation = int(sys.argv[1])
    for problem, launch, kernel in compiled(sys.argv[2:], generation):
        assert f".target sm_{generation}" in kernel.asm["ptx"] and kernel.asm["cubin"]
        assert kernel.metadata.shared <= SHARED_MEMORY[generation], (
            problem,
            kernel.metadata.shared,
        )
        print(f"{launch.kernel.__module__.rpartition('.')[2]}.{kernel.name}")
