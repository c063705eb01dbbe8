"""oneDNN's softmax."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.softmax import Softmax
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags

_ALGORITHMS = {"SOFTMAX": 0x30000, "LOGSOFTMAX": 0x30001}


def prepare(library: Library, problem: Softmax, _: Tensors, context: Context) -> Plan:
    if problem.alg not in _ALGORITHMS:
        raise Unsupported(f"oneDNN's public interface has no {problem.alg}")
    specs, algorithm, backward = problem.tensors(), _ALGORITHMS[problem.alg], problem.dir == "BWD_D"
    src = describe(library, specs["diff_src" if backward else "src"])
    is_free = specs["dst"].tag == tags.ANY
    dst = describe(library, specs["dst"]._replace(tag=problem.stag) if is_free else specs["dst"])
    arguments = (forward_kind(problem.dir), algorithm, src, dst, problem.axis)
    forward = Primitive(library, "softmax_forward", *arguments, of=problem)
    if not backward:
        return forward.plan(specs, context)
    gradients = (algorithm, src, dst, dst, problem.axis, forward.desc)
    return Primitive(library, "softmax_backward", *gradients, of=problem).plan(specs, context)
