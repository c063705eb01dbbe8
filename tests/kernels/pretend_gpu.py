"""The CPU stands in for a GPU, with buffers that are torch tensors and a clock of its own."""

import torch

from benchpy.devices import cuda
from benchpy.devices.host import Host


class Buffer:
    def __init__(self, on_host):
        self._on_host, self.bytes = on_host, torch.from_numpy(on_host.bytes)

    def __getattr__(self, name):
        return getattr(self._on_host, name)


class Gpu(Host):
    def allocate(self, nbytes, placement):
        return Buffer(super().allocate(nbytes, placement))

    def time_calls(self, run, calls):
        super().time_calls(run, calls)
        return 0.25 * calls

    def run_between(self, run, inputs, reuses):
        run()

    def fault(self):
        return ""

    def is_out_of_memory(self, error):
        return isinstance(error, torch.OutOfMemoryError)


cuda.use_gpu = lambda index: Gpu()
find_gpu = "Pretend {}".format
