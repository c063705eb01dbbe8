"""oneDNN's matrix product."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import Primitive
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.matmul import Matmul
from benchpy.numerics.expectation import Tensors


def prepare(library: Library, problem: Matmul, _: Tensors, context: Context) -> Plan:
    specs, hidden = problem.tensors(), problem.hidden_dims
    hidden["bias"] = hidden["dst"] & problem.bia_mask
    names = ("src", "weights", "bias", "dst")
    descs = (describe(library, specs.get(name), hidden[name]) for name in names)
    primitive = Primitive(library, "matmul", *descs, of=problem)
    primitive.own_descs |= {
        n: describe(library, specs[n]) for n in names if hidden[n] and n in specs
    }
    return primitive.plan(specs, context)
