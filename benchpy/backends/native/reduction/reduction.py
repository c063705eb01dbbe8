"""Plans reduction.c for the reduction driver."""

from benchpy.backends.native.common.kernels import Fields, kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.reduction import loops
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.reduction import NORMS, Reduction
from benchpy.numerics.expectation import Tensors


def prepare(problem: Reduction, _: Tensors, context: Context) -> Plan:
    program, impl = Program(problem, context), f"{context.isa}:one_pass"
    if not problem.shape.size:
        return program.plan_of_nothing(impl)
    layouts = loops.Layouts.of(program.layout("src", problem.stag), problem.shape.second)
    fields: Fields = {
        "src": program.source("src", layouts.src),
        "out": program.target("dst", layouts.out, may_stream=False),
    }
    kind = problem.alg.upper()
    if problem.alg == "mean":
        kind, fields["factor"] = "SUM", 1 / problem.lines.length
    elif problem.alg in NORMS:
        kind = {1.0: "MAGNITUDES", 2.0: "SQUARES"}.get(problem.p, "POWERS")
        fields["least" if problem.alg.endswith("_max") else "addend"] = problem.eps
        fields |= {"p": problem.p, "takes_root": "power_p" not in problem.alg}
    fields["kind"] = getattr(kernels_for(context.isa).lib, f"REDUCE_{kind}")
    return program.plan(impl, loops.bind(program, layouts, fields))
