"""oneDNN's pooling."""

from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import (
    FORWARD_INFERENCE,
    FORWARD_TRAINING,
    Primitive,
    describe,
)
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.pool import Pool
from benchpy.drivers.problem import Tensors

_ALGORITHMS = {"max": 511, "avg_p": 767, "avg_np": 1023}


def prepare(library: Library, problem: Pool, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    backward = problem.dir == "BWD_D"
    names = ("diff_src", "diff_dst") if backward else ("src", "dst")
    arguments = (
        _ALGORITHMS[problem.alg],
        *(describe(library, specs[name]) for name in names),
        *(problem.strides, problem.kernel, problem.dilation),
        *(problem.padding, problem.right_padding),
    )
    kind = FORWARD_INFERENCE if problem.dir == "FWD_I" else FORWARD_TRAINING
    forward = Primitive(library, "pooling_forward", kind, *arguments)
    if not backward:
        return forward.plan(specs, context)
    extra = {}
    if problem.alg == "max":
        # As in training, an earlier forward pass has noted where each maximum was.
        extra["workspace"] = forward.allocate(context, "workspace")
        data = {"src": context.tensor("src").data, "dst": forward.allocate(context, "dst")}
        forward.bind(context, data | extra)()
    primitive = Primitive(library, "pooling_backward", *arguments, forward.desc)
    return primitive.plan({name: specs[name] for name in names}, context, **extra)
