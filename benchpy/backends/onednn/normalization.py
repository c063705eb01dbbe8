"""What oneDNN's layer and group normalization share."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import BACKWARD, BACKWARD_DATA, Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.normalization import Normalization

_FLAGS = {"G": 1, "C": 2, "H": 4, "M": 0x20}


def plan(
    library: Library,
    problem: Normalization,
    context: Context,
    operation: str,
    own: tuple[object, ...],
    own_backward: tuple[object, ...],
) -> Plan:
    """`own` are the arguments of a pass between its tensors and eps."""
    specs, flags = problem.tensors(), sum(_FLAGS[letter] for letter in problem.flags)
    dst_name = "diff_dst" if problem.is_backward else "dst"
    src, dst = (describe(library, specs[name]) for name in ("src", dst_name))
    arguments = (forward_kind(problem.dir), src, dst, *own, problem.eps, flags)
    forward = Primitive(library, f"{operation}_forward", *arguments, of=problem)
    if not problem.is_backward:
        return forward.plan(specs, context)
    kind = BACKWARD if problem.dir == "BWD_DW" else BACKWARD_DATA
    gradients = (kind, src, dst, src, *own_backward, problem.eps, flags, forward.desc)
    backward, extra = Primitive(library, f"{operation}_backward", *gradients, of=problem), {}
    # As in bnorm, the library writes these even when they are not asked for.
    for name, letter in (("diff_scale", "C"), ("diff_shift", "H")):
        if letter in problem.flags and name not in specs:
            backward.own_descs[name] = describe(library, problem.parameter_spec())
            extra[name] = backward.allocate(context, name)
    return backward.plan(specs, context, **extra)
