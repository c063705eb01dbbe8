"""What PyTorch's layer and group normalization share. It keeps 1 / deviation, not the variance."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.base.normalization import Normalization
from benchpy.tensors.dtypes import DATA_TYPES, Array

GRADIENTS = ("diff_src", "diff_scale", "diff_shift")


class Operands:
    def __init__(self, problem: Normalization, context: Context) -> None:
        require("G" not in problem.flags, "takes no given statistics")
        require(len(set(problem.dt)) == 1, "takes one data type for src and dst")
        require(problem.dt[0] in ("f32", "bf16", "f16"), "has integers only as quantized tensors")
        # The statistics are in f32, whatever the type of the data.
        self.binding = binding = Binding(problem, context, converts=True)
        self.src, self._problem = binding.tensor("src"), problem
        self.scale, self.shift = map(binding.optional, ("scale", "shift"))
        self.wanted = [name in problem.tensors() for name in GRADIENTS]
        parameter = problem.parameter_spec()
        has_parameters = {"C", "H"} & set(problem.flags)
        takes_f32 = parameter.dtype == "f32" and not binding.is_gpu and problem.is_centred
        require(
            not has_parameters or parameter.dtype == problem.dt[0] or takes_f32,
            "needs scale and shift in the type of src",
        )
        has_f32_statistics = binding.is_gpu and problem.driver == "lnorm"
        has_f32_statistics |= problem.dt[0] == "f32" or ("C" in problem.flags and takes_f32)
        require(
            has_f32_statistics or problem.dir == "FWD_I", "keeps its statistics in 16 bits here"
        )
        if problem.is_backward and "H" in problem.flags:
            # Its operators want the tensor whose gradient they compute.
            self.shift = self.src.new_zeros(parameter.shape, dtype=torch_type(parameter.dtype))

    def forward_plan(self, operator: str, compute: Callable[[], Sequence[torch.Tensor]]) -> Plan:
        """`compute` returns dst, the mean if there is one, and 1 / deviation."""
        names = ("dst", "mean", "variance") if self._problem.is_centred else ("dst", "variance")
        shape = self._problem.statistic_spec().shape

        def run() -> Results:
            dst, *statistics = compute()
            if self._problem.dir == "FWD_I":
                return {"dst": dst}
            return dict(zip(names, [dst, *(each.view(shape) for each in statistics)], strict=True))

        def variance(inverse: Array) -> Array:
            return np.asarray(inverse.astype(np.float64) ** -2 - self._problem.eps, np.float32)

        return self.binding.plan(operator, run, {"variance": variance})

    def inverse_deviation(self) -> torch.Tensor:
        return (self.binding.tensor("variance") + self._problem.eps).rsqrt()


def torch_type(dtype: str) -> torch.dtype:
    return getattr(torch, DATA_TYPES[dtype].numpy_name)
