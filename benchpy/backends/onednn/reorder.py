"""oneDNN's reorder."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.reorder import Reorder
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Reorder, _: Tensors, context: Context) -> Plan:
    if problem.runtime_dim_mask:
        raise Unsupported("Case not supported: --runtime-dim-mask")
    if problem.oflag:
        raise Unsupported("Case not supported: --oflag")
    specs = problem.tensors()
    src, dst = (describe(library, specs[name]) for name in ("src", "dst"))
    return Primitive.reorder(library, src, dst, problem).plan(specs, context)
