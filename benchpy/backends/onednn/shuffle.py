"""oneDNN's channel shuffle."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.shuffle import Shuffle
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Shuffle, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    desc = describe(library, specs[problem.data_names[0]])
    arguments = (desc, desc, problem.axis, problem.group)
    forward = Primitive(
        library, "shuffle_forward", forward_kind(problem.dir), *arguments, of=problem
    )
    if problem.dir != "BWD_D":
        return forward.plan(specs, context)
    backward = Primitive(library, "shuffle_backward", *arguments, forward.desc, of=problem)
    return backward.plan(specs, context)
