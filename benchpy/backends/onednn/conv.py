"""oneDNN's convolution."""

from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, describe, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.conv import Conv
from benchpy.drivers.data import Tensors

_ALGORITHMS = {"direct": 1, "wino": 2, "auto": 3}


def prepare(library: Library, problem: Conv, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    src, weights, bias, dst = (
        describe(library, specs.get(name) or specs.get(f"diff_{name}"))
        for name in ("src", "weights", "bias", "dst")
    )
    window = (problem.strides, problem.dilation, problem.padding, problem.right_padding)
    algorithm, no_hint = _ALGORITHMS[problem.alg], library.ffi.NULL
    if problem.dir == "BWD_D":
        operation, arguments = "backward_data", [algorithm, src, weights, dst, *window, no_hint]
    elif problem.dir.startswith("BWD"):
        operation = "backward_weights"
        arguments = [algorithm, src, weights, bias, dst, *window, no_hint]
    else:
        kind = forward_kind(problem.dir)
        operation, arguments = "forward", [kind, algorithm, src, weights, bias, dst, *window]
    return Primitive(library, f"convolution_{operation}", *arguments).plan(specs, context)
