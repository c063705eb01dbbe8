"""oneDNN's batch normalization."""

from benchpy.backends.onednn.descriptors import describe
from benchpy.backends.onednn.library import Library
from benchpy.backends.onednn.primitive import BACKWARD, BACKWARD_DATA, Primitive, forward_kind
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.bnorm import Bnorm
from benchpy.numerics.expectation import Tensors

_FLAGS = {"G": 1, "C": 2, "H": 4, "R": 8, "A": 16}


def prepare(library: Library, problem: Bnorm, _: Tensors, context: Context) -> Plan:
    specs = problem.tensors()
    src, dst = (describe(library, specs[name]) for name in ("src", problem.dst_name))
    flags = sum(_FLAGS[letter] for letter in problem.flags)

    def forward(flags: int) -> Primitive:
        arguments = (forward_kind(problem.dir), src, dst, problem.eps, flags)
        return Primitive(library, "batch_normalization_forward", *arguments, of=problem)

    if not problem.is_backward:
        return forward(flags).plan(specs, context)
    # The backward pass needs a forward one. With the flag G, that one overwrites no statistics.
    forward_pass = forward(flags | _FLAGS["G"])
    kind = BACKWARD if problem.dir == "BWD_DW" else BACKWARD_DATA
    arguments = (kind, src, dst, src, problem.eps, flags, forward_pass.desc)
    backward = Primitive(library, "batch_normalization_backward", *arguments, of=problem)
    extra = {}
    if problem.has_relu:
        given = {n: context.tensor(n).data for n, spec in specs.items() if not spec.gradient_of}
        extra = forward_pass.workspace(context, **given)
    # The library writes these even when they are not asked for.
    for name, letter in (("diff_scale", "C"), ("diff_shift", "H")):
        if letter in problem.flags and name not in specs:
            backward.own_descs[name] = describe(library, specs["mean"])
            extra[name] = backward.allocate(context, name)
    wanted = {name: spec for name, spec in specs.items() if name not in ("shift", "src_add")}
    return backward.plan(wanted, context, **extra)
