"""Plans gnorm.c, or bnorm.c if each channel is a group."""

from math import lcm

from benchpy.backends.native.common.kernels import ceil_div, kernels_for
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.common.totals import column_sums
from benchpy.backends.native.norm import sweeps
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.gnorm import Gnorm
from benchpy.numerics.expectation import Tensors


def prepare(problem: Gnorm, _: Tensors, context: Context) -> Plan:
    kernels, program, shape = kernels_for(context.isa), Program(problem, context), problem.shape
    impl = f"{context.isa}:two_sweeps"
    if not shape.mb:
        return program.plan_of_nothing(impl)
    block, group_channels = sweeps.working_layout(problem, kernels.lanes)[1], shape.ic // shape.g
    blocks = ceil_div(shape.ic, block)
    unit_blocks = (
        blocks if shape.ic % block and group_channels > 1 else lcm(block, group_channels) // block
    )
    fields = sweeps.fields(program, problem, shape.mb * blocks, 1, unit_blocks)
    if fields["mean"] is None:
        fields |= {name: program.floats(shape.mb * shape.g) for name in ("mean", "variance")}
    sums = []
    for name in ("diff_scale", "diff_shift"):
        if (total := program.data(name)) is not None:
            fields[name] = program.floats(shape.mb * shape.ic)
            sums.append(column_sums(program, {"data": fields[name]}, shape.mb, total))
    if group_channels == 1:
        return program.plan(impl, kernels.bind("bnorm_run", fields), *sums)
    gnorm = {"sweeps": fields, "group_channels": group_channels}
    return program.plan(impl, kernels.bind("gnorm_run", gnorm), *sums)
