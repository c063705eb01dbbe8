"""oneDNN's concatenation."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.concat import Concat
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Concat, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    dst, *sources = (describe(library, specs[name]) for name in ("dst", *problem.source_names))
    concat = Primitive(library, "concat", dst, len(sources), problem.axis, sources, of=problem)
    return concat.plan(specs, context)
