"""oneDNN's element-wise functions."""

from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import (
    Primitive,
    describe,
    forward_kind,
)
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.data import Tensors
from benchpy.drivers.eltwise import Eltwise

# In the order of dnnl_alg_kind_t.
_PLAIN = (
    *("relu", "tanh", "elu", "square", "abs", "sqrt", "linear", "soft_relu", "hardsigmoid"),
    *("logistic", "exp", "gelu_tanh", "swish", "log", "clip", "clip_v2", "pow", "gelu_erf"),
    *("round", "mish", "hardswish"),
)
_FROM_DST = ("relu", "tanh", "elu", "sqrt", "logistic", "exp", "clip_v2")
ALGORITHMS = {name: 0x20 + i for i, name in enumerate(_PLAIN)}
ALGORITHMS |= {f"{name}_dst": 0x100 + i for i, name in enumerate(_FROM_DST)}


def prepare(library: Library, problem: Eltwise, _: Tensors, context: Context) -> Plan:
    specs, algorithm = problem.tensors(), ALGORITHMS[problem.alg]
    desc, parameters = describe(library, specs[problem.data_name]), (problem.alpha, problem.beta)
    kind = forward_kind(problem.dir)
    forward = Primitive(library, "eltwise_forward", kind, algorithm, desc, desc, *parameters)
    if problem.dir != "BWD_D":
        return forward.plan(specs, context)
    arguments = (algorithm, desc, desc, desc, *parameters, forward.desc)
    return Primitive(library, "eltwise_backward", *arguments).plan(specs, context)
