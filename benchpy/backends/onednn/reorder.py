"""oneDNN's reorder."""

from math import prod

from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import (
    ARGUMENTS,
    Primitive,
    describe,
    new_attributes,
)
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.data import Tensors
from benchpy.drivers.reorder import Reorder
from benchpy.errors import Unsupported

_SAME_TYPE = 0


def prepare(library: Library, problem: Reorder, _: Tensors, context: Context) -> Plan:
    if problem.runtime_dim_mask:
        raise Unsupported("Case not supported: --runtime-dim-mask")
    specs, attributes = problem.tensors(), new_attributes(library)
    for name, operand in problem.operands.items():
        tensor, kind = name.split("_", 1)
        library.call(f"primitive_attr_set_{kind}_mask", attributes, ARGUMENTS[tensor], operand.mask)
    if problem.sum:
        post_ops = library.create("post_ops_create", destroy="post_ops_destroy")
        library.call("post_ops_append_sum", post_ops, *problem.sum, _SAME_TYPE)
        library.call("primitive_attr_set_post_ops", attributes, post_ops)
    src, dst = (describe(library, specs[name]) for name in ("src", "dst"))
    reorder = Primitive.reorder(library, src, dst, attributes)
    if not context.accepts(reorder.impl):  # A reorder has no next implementation to ask for.
        raise Unsupported("Skip-impl option hit")
    for name, operand in problem.operands.items():
        flat = operand.spec._replace(shape=(prod(operand.spec.shape),))
        reorder.own_descs[name] = describe(library, flat)
    return reorder.plan(specs, context)
