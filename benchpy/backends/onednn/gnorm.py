"""oneDNN's group normalization."""

from benchpy.backends.onednn import normalization
from benchpy.backends.onednn.library import Library
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.gnorm import Gnorm
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Gnorm, _: Tensors, context: Context) -> Plan:
    own = (problem.shape.g,)
    return normalization.plan(library, problem, context, "group_normalization", own, own)
