"""oneDNN's local response normalization."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.lrn import Lrn
from benchpy.numerics.expectation import Tensors

_ALGORITHMS = {"ACROSS": 0xAFF, "WITHIN": 0xBFF}


def prepare(library: Library, problem: Lrn, _: Tensors, context: Context) -> Plan:
    specs, algorithm = problem.tensors(), _ALGORITHMS[problem.alg]
    desc, (_axes, *parameters) = describe(library, specs["src"]), problem.parameters
    kind = forward_kind(problem.dir)
    forward = Primitive(
        library, "lrn_forward", kind, algorithm, desc, desc, *parameters, of=problem
    )
    if problem.dir != "BWD_D":
        return forward.plan(specs, context)
    workspace = forward.workspace(context, src=context.tensor("src").data)
    arguments = (algorithm, desc, desc, desc, *parameters, forward.desc)
    backward = Primitive(library, "lrn_backward", *arguments, of=problem)
    return backward.plan(specs, context, **workspace)
