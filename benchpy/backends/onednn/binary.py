"""oneDNN's binary operations."""

from benchpy.backends.onednn.attributes import ALGORITHMS
from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.binary import Binary
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Binary, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    tensors = (describe(library, specs.get(name)) for name in ("src0", "src1", "condition", "dst"))
    binary = Primitive(library, "binary", ALGORITHMS[problem.alg], *tensors, of=problem)
    return binary.plan(specs, context)
