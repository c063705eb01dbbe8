"""PyTorch's operators on two tensors."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding
from benchpy.backends.torch.epilogue import OPERATORS, require
from benchpy.drivers.binary import Binary
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.spec import Role


def prepare(problem: Binary, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    require(not problem.attributes.scales, "has no scales for the operands")
    require(len({*problem.sdt, problem.ddt}) == 1, "takes one data type for all tensors")
    require(problem.ddt in ("f32", "bf16", "f16"), "lets integers wrap around")
    binding = Binding(problem, context, converts=True)
    src0, src1 = binding.tensor("src0"), binding.tensor("src1", problem.stag[0])
    if problem.alg == "select":
        condition = binding.tensor("condition")
        return binding.plan("where", lambda: {"dst": torch.where(condition != 0, src0, src1)})
    operator = OPERATORS.get(problem.alg) or getattr(torch, problem.alg)
    if specs["dst"].role is Role.ACCUMULATOR:
        return binding.plan(problem.alg, lambda: {"dst": operator(src0, src1).to(src0.dtype)})
    # Writing into dst spares it a new tensor, and gives a comparison's result dst's type.
    dst = binding.tensor("dst", problem.stag[0])
    return binding.plan(problem.alg, lambda: {"dst": operator(src0, src1, out=dst)})
