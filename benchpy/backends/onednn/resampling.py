"""oneDNN's resampling."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.resampling import Resampling
from benchpy.numerics.expectation import Tensors

_ALGORITHMS = {"nearest": 0x2FFF0, "linear": 0x2FFF1}


def prepare(library: Library, problem: Resampling, _: Tensors, context: Context) -> Plan:
    specs, is_backward = problem.tensors(), problem.dir == "BWD_D"
    names = ("diff_src", "diff_dst") if is_backward else ("src", "dst")
    # Without factors, the library takes them from the sizes.
    common = (
        _ALGORITHMS[problem.alg],
        library.ffi.NULL,
        *(describe(library, specs[n]) for n in names),
    )
    forward = Primitive(
        library, "resampling_forward", forward_kind(problem.dir), *common, of=problem
    )
    if not is_backward:
        return forward.plan(specs, context)
    backward = Primitive(library, "resampling_backward", *common, forward.desc, of=problem)
    return backward.plan(specs, context)
