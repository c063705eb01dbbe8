"""A problem's tensors as torch tensors."""

from functools import partial

import torch

from benchpy.backends.plain.arrays import AnyArray, NumpyArrays
from benchpy.backends.protocol import Plan
from benchpy.backends.torch import binding
from benchpy.drivers.base.problem import Problem
from benchpy.tensors.dtypes import Array


class TorchArrays(NumpyArrays):
    """On the CPU they are views of the guarded buffers. On a GPU they are copies, made untimed."""

    def write(self, name: str, values: AnyArray) -> None:
        is_tensor = isinstance(values, torch.Tensor)
        self.tensor(name).data.copy_(values if is_tensor else binding.from_numpy(values))

    def with_device(self, plan: Plan) -> Plan:
        if self._context.engine == "cpu":
            return plan
        return plan._replace(reload=self._reload, time_calls=partial(binding.time_calls, plan.run))

    def _use_engine(self, problem: Problem) -> None:
        binding.use_engine(problem, self._context)
        self._uploads: list[tuple[torch.Tensor, torch.Tensor]] = []

    def _from_numpy(self, array: Array) -> AnyArray:
        host = binding.from_numpy(array)
        if self._context.engine == "cpu":
            return host
        copy = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device="cuda")
        self._uploads.append((host, copy))
        return copy.copy_(host)

    def _reload(self) -> None:
        for host, copy in self._uploads:
            copy.data.copy_(host)
