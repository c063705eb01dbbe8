"""oneDNN's sum."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.sum import Sum
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Sum, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    dst, *sources = (describe(library, specs[name]) for name in ("dst", *problem.source_names))
    total = Primitive(library, "sum", dst, len(sources), problem.scales, sources, of=problem)
    return total.plan(specs, context)
