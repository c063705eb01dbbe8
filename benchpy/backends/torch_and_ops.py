"""`--backend=torch`: PyTorch's operators for the bundled drivers, and an op's own reference."""

from benchpy.backends import torch
from benchpy.backends.protocol import Backend, Context, Plan
from benchpy.drivers.base.problem import Problem
from benchpy.drivers.ops.problem import OpProblem
from benchpy.errors import InputError, Unsupported
from benchpy.numerics.expectation import Tensors


def load(argument: str, isa: str) -> Backend:
    if argument not in ("", "compile"):
        raise InputError("torch takes only compile after an @")
    operators = torch.load("", isa)
    # This imports PyTorch, which the line above has set up.
    from benchpy.backends.plain import torch_reference

    def prepare(problem: Problem, inputs: Tensors, context: Context) -> Plan:
        if isinstance(problem, OpProblem):
            return torch_reference.prepare(problem, context, compiles=bool(argument))
        if argument:
            raise Unsupported("torch@compile runs only ops; use --backend=torch for this driver")
        return operators.prepare(problem, inputs, context)

    return operators._replace(prepare=prepare)
