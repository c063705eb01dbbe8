"""Recurrent networks. A backward pass starts from what an earlier, untimed forward pass left."""

from benchpy.backends.native.rnn.backward import Backward
from benchpy.backends.native.rnn.forward import Forward
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.rnn import Rnn
from benchpy.numerics.expectation import Tensors


def prepare(problem: Rnn, _: Tensors, context: Context) -> Plan:
    planned = (Backward if problem.is_backward else Forward)(problem, context)
    return planned.program.plan(f"{context.isa}:phases", *planned.calls)
