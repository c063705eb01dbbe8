"""Plans prelu: binary.c runs its forward pass, and reduction.c its backward pass."""

from benchpy.backends.native.common.kernels import kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.eltwise import binary
from benchpy.backends.native.reduction import loops
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.prelu import Prelu
from benchpy.numerics.expectation import Tensors


def prepare(problem: Prelu, _: Tensors, context: Context) -> Plan:
    program, impl = Program(problem, context), f"{context.isa}:one_pass"
    if not problem.is_backward:
        return binary.plan(program, "prelu", ["src", "weights"], {})
    if not problem.shape.size:
        return program.plan_of_nothing(impl)
    layouts = loops.Layouts.of(program.layout("src", problem.stag[0]), problem.shape.second)
    fields = {
        "kind": kernels_for(context.isa).lib.REDUCE_PRELU,
        "src": program.source("src", layouts.src),
        "diff_dst": program.source("diff_dst", layouts.src),
        "diff_src": program.target("diff_src", layouts.src),
        "weights": program.source("weights", layouts.out),
        "out": program.target("diff_weights", layouts.out, may_stream=False),
    }
    return program.plan(impl, loops.bind(program, layouts, fields))
