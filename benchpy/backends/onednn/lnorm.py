"""oneDNN's layer normalization."""

from benchpy.backends.onednn import normalization
from benchpy.backends.onednn.descriptors import TYPES, describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.lnorm import Lnorm
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Lnorm, _: Tensors, context: Context) -> Plan:
    own = (describe(library, problem.statistic_spec()), TYPES[problem.ss_dt])
    return normalization.plan(library, problem, context, "layer_normalization", own, (*own, own[1]))
