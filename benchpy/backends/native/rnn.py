"""Recurrent networks. A backward pass starts from what an earlier, untimed forward pass left."""

from benchpy.backends.native.rnn_backward import Backward
from benchpy.backends.native.rnn_forward import Forward
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.data import Tensors
from benchpy.drivers.rnn import Rnn


def prepare(problem: Rnn, _: Tensors, context: Context) -> Plan:
    planned = (Backward if problem.is_backward else Forward)(problem, context)
    return planned.program.plan(f"{context.isa}:phases", *planned.calls)
