"""PyTorch's softmax."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.softmax import Softmax
from benchpy.numerics.expectation import Tensors

_OPERATORS = {
    "SOFTMAX": "_softmax",
    "LOGSOFTMAX": "_log_softmax",
    "SOFTMAX_INF_AS_ZERO": "_safe_softmax",
}


def prepare(problem: Softmax, _: Tensors, context: Context) -> Plan:
    binding, name, axis = Binding(problem, context), _OPERATORS[problem.alg], problem.axis
    if problem.dir == "BWD_D":
        name = f"{name.removeprefix('_safe')}_backward_data"
        diff_dst, dst, backward = (
            binding.tensor("diff_dst"),
            binding.tensor("dst"),
            getattr(torch, name),
        )
        return binding.plan(
            name[1:], lambda: {"diff_src": backward(diff_dst, dst, axis, dst.dtype)}
        )
    require(not problem.is_log or problem.sdt == "f32", "rounds a 16-bit sum before its logarithm")
    src, forward = binding.tensor("src"), getattr(torch.ops.aten, name)
    arguments = (axis,) if name == "_safe_softmax" else (axis, False)
    return binding.plan(name[1:], lambda: {"dst": forward(src, *arguments)})
