"""oneDNN's reductions."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.reduction import NORMS, PLAIN_ALGORITHMS, Reduction
from benchpy.numerics.expectation import Tensors

# The driver lists them in the order of dnnl_alg_kind_t.
_ALGORITHMS = {name: 0x2FFF2 + i for i, name in enumerate((*PLAIN_ALGORITHMS, *NORMS))}


def prepare(library: Library, problem: Reduction, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    tensors = (describe(library, specs[name]) for name in ("src", "dst"))
    arguments = (_ALGORITHMS[problem.alg], *tensors, problem.p, problem.eps)
    return Primitive(library, "reduction", *arguments, of=problem).plan(specs, context)
