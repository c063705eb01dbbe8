"""Plans bnorm.c."""

from benchpy.backends.native.common.kernels import ceil_div, kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.norm import sweeps
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.bnorm import Bnorm
from benchpy.numerics.expectation import Tensors


def prepare(problem: Bnorm, _: Tensors, context: Context) -> Plan:
    kernels, program, shape = kernels_for(context.isa), Program(problem, context), problem.shape
    tag, block = sweeps.working_layout(problem, kernels.lanes)
    groups = ceil_div(shape.ic, block)
    fields = sweeps.fields(
        program, problem, groups, runs=1 if groups == 1 or tag == "axb" else shape.mb
    )
    fields["relu"] = problem.has_relu
    fields["src_add"] = program.source("src_add", layout := program.layout("src", tag))
    fields["diff_src_add"] = program.target("diff_src_add", layout, may_stream=False)
    fields |= {name: program.data(name) for name in ("diff_scale", "diff_shift")}
    if fields["mean"] is None:
        fields |= {"mean": program.floats(shape.ic), "variance": program.floats(shape.ic)}
    return program.plan(f"{context.isa}:two_sweeps", kernels.bind("bnorm_run", fields))
