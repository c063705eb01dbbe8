"""oneDNN's prelu."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.prelu import Prelu
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Prelu, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    src, weights = (describe(library, specs[name]) for name in ("src", "weights"))
    arguments = (forward_kind(problem.dir), src, weights, src)
    forward = Primitive(library, "prelu_forward", *arguments, of=problem)
    if not problem.is_backward:
        return forward.plan(specs, context)
    gradients = (src, weights, src, weights, src, forward.desc)
    return Primitive(library, "prelu_backward", *gradients, of=problem).plan(specs, context)
