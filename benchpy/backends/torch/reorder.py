"""PyTorch's copy between layouts and types."""

import numpy as np

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.reorder import Reorder
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import is_integer, numpy_type


def prepare(problem: Reorder, _: Tensors, context: Context) -> Plan:
    require(not problem.operands and not problem.sum, "copies without scales, zero points or a sum")
    require(not problem.oflag, "appends no compensation")
    if is_integer(problem.ddt):
        fits = is_integer(problem.sdt) and np.can_cast(
            numpy_type(problem.sdt), numpy_type(problem.ddt)
        )
        require(fits, "truncates and wraps where a reorder rounds and saturates")
    binding = Binding(problem, context, converts=True)
    src, dst = binding.tensor("src"), binding.tensor("dst")
    return binding.plan("copy", lambda: {"dst": dst.copy_(src)})
