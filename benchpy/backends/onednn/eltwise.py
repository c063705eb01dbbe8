"""oneDNN's element-wise functions."""

from benchpy.backends.onednn.attributes import ALGORITHMS
from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.eltwise import Eltwise
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Eltwise, _: Tensors, context: Context) -> Plan:
    specs, algorithm = problem.tensors(), ALGORITHMS[problem.alg]
    desc, parameters = describe(library, specs[problem.data_name]), (problem.alpha, problem.beta)
    kind = forward_kind(problem.dir)
    forward = Primitive(
        library, "eltwise_forward", kind, algorithm, desc, desc, *parameters, of=problem
    )
    if problem.dir != "BWD_D":
        return forward.plan(specs, context)
    arguments = (algorithm, desc, desc, desc, *parameters, forward.desc)
    return Primitive(library, "eltwise_backward", *arguments, of=problem).plan(specs, context)
