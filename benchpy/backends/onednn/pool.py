"""oneDNN's pooling."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.pool import Pool
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors

_ALGORITHMS = {"max": 511, "avg_p": 767, "avg_np": 1023}


def prepare(library: Library, problem: Pool, _: Tensors, context: Context) -> Plan:
    if problem.alg == "avg_np" and any(axis.dilation >= axis.input for axis in problem.shape.axes):
        raise Unsupported("oneDNN refuses avg_np with a dilation as large as the input")
    specs = problem.tensors()
    backward = problem.dir == "BWD_D"
    names = ("diff_src", "diff_dst") if backward else ("src", "dst")
    arguments = (
        _ALGORITHMS[problem.alg],
        *(describe(library, specs[name]) for name in names),
        *(problem.strides, problem.kernel, problem.dilation),
        *(problem.padding, problem.right_padding),
    )
    kind = forward_kind(problem.dir)
    forward = Primitive(library, "pooling_forward", kind, *arguments, of=problem)
    if not backward:
        return forward.plan(specs, context)
    extra = forward.workspace(context, src=context.tensor("src").data) if "src" in specs else {}
    primitive = Primitive(library, "pooling_backward", *arguments, forward.desc, of=problem)
    return primitive.plan({name: specs[name] for name in names}, context, **extra)
