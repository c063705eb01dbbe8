"""oneDNN's convolution, deconvolution and inner product, which have similar arguments."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.skipping import NO_SUCH_TYPE
from benchpy.drivers.base.weighted import Weighted
from benchpy.errors import Unsupported
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import is_integer

# Each driver's name in the library, and its algorithms.
_OPERATIONS: dict[str, tuple[str, dict[str, int]]] = {
    "conv": ("convolution", {"direct": 1, "wino": 2, "auto": 3}),
    "deconv": ("deconvolution", {"direct": 0xA, "wino": 0xB}),
    "ip": ("inner_product", {}),
}


def prepare(library: Library, problem: Weighted, _: Tensors, context: Context) -> Plan:
    if not problem.is_forward and any(map(is_integer, problem.dt)):
        raise Unsupported(NO_SUCH_TYPE)
    specs, (name, algorithms) = problem.tensors(), _OPERATIONS[problem.driver]
    src, weights, bias, dst = (
        describe(library, specs.get(name) or specs.get(f"diff_{name}"))
        for name in ("src", "weights", "bias", "dst")
    )
    algorithm, window = [], []
    if algorithms:
        algorithm = [algorithms[problem.algorithm]]
        window = [problem.strides, problem.dilation, problem.padding, problem.right_padding]
    no_hint = library.ffi.NULL
    if problem.dir == "BWD_D":
        direction, arguments = "backward_data", [*algorithm, src, weights, dst, *window, no_hint]
    elif problem.is_for_weights:
        direction = "backward_weights"
        arguments = [*algorithm, src, weights, bias, dst, *window, no_hint]
    else:
        kind = forward_kind(problem.dir)
        direction, arguments = "forward", [kind, *algorithm, src, weights, bias, dst, *window]
    return Primitive(library, f"{name}_{direction}", *arguments, of=problem).plan(specs, context)
