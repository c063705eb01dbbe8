"""Plans the kernels of batch normalization."""

from math import prod

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.triton.launch import (
    Launch,
    add_parts,
    over_parts,
    programs,
    span,
    tile,
)
from benchpy.backends.triton.program import Program
from benchpy.drivers.bnorm import Bnorm
from benchpy.kernels.gpu import bnorm
from benchpy.kernels.gpu.tiles import Span
from benchpy.numerics.expectation import Tensors

_TILE, _MOST_LANES = 1024, 128
# A sweep that sums has few programs, since each leaves parts to merge. The other has short ones.
_SUMMING_PROGRAMS_PER_PROCESSOR, _WRITING_STEPS = 16, 4


class _Sweep:
    """How programs share [outer, channel, inner]."""

    def __init__(self, problem: Bnorm, tag: str, processors: int) -> None:
        shape, pixels = problem.shape, prod(problem.shape.spatial)
        if tag == "abx":
            self._spans = tile(_TILE, shape.mb, shape.ic, pixels)
        else:
            channels = span(shape.ic, _MOST_LANES)
            self._spans = [*tile(_TILE // channels.block, shape.mb * pixels), channels, Span(1, 1)]
        outer, _, inner = self._spans
        wanted = _SUMMING_PROGRAMS_PER_PROCESSOR * processors
        self._summing_steps = min(outer.blocks, -(-programs(*self._spans) // wanted))
        self.parts = -(-outer.blocks // self._summing_steps) * inner.blocks

    def launch(self, kernel: object, arguments: dict[str, object], sums: bool = False) -> Launch:
        outer, channels, inner = self._spans
        steps = self._summing_steps if sums else min(outer.blocks, _WRITING_STEPS)
        count = -(-outer.blocks // steps) * programs(channels, inner)
        sizes = {"OUTER": outer, "C": channels, "INNER": inner, "STEPS": steps}
        return Launch(kernel, count, arguments | sizes)


def prepare(problem: Bnorm, _: Tensors, context: Context) -> Plan:
    program, channels = Program(problem, context), problem.shape.ic
    tag = program.first_match("src", "axb", "abx")
    sweep, launches = _Sweep(problem, tag, program.processors), []
    mean, variance = (program.data_or_scratch(name, channels) for name in ("mean", "variance"))
    given = bnorm.Parameters(mean, variance, program.data("scale"), program.data("shift"))
    common = program.tensors(("src", "src_add"), tag)
    common |= {"given": given, "EPS": problem.eps, "RELU": problem.has_relu}

    if not problem.is_backward:
        if "G" not in problem.flags:
            parts = program.scratch(3 * sweep.parts * channels)
            arguments = {"src": common["src"], "parts": parts}
            launches.append(sweep.launch(bnorm.partial_statistics, arguments, sums=True))
            arguments = {"parts": parts, "means": mean, "variances": variance}
            launches.append(over_parts(bnorm.merge_statistics, arguments, sweep.parts, channels))
        last = sweep.launch(bnorm.normalize, common | program.tensors(("dst",), tag))
        return program.plan("sweeps", *launches, last)

    common |= program.tensors(("diff_dst",), tag)
    sums = dict.fromkeys(("diff_scale", "diff_shift"))
    if "G" not in problem.flags or sums.keys() & program.specs.keys():
        sums = {name: program.data_or_scratch(name, channels) for name in sums}
        parts = {f"{x}_parts": program.scratch(sweep.parts * channels) for x in ("scale", "shift")}
        launches.append(sweep.launch(bnorm.partial_gradients, common | parts, sums=True))
        launches += map(add_parts, parts.values(), sums.values())
    common |= dict.fromkeys(sums) if "G" in problem.flags else sums
    last = sweep.launch(bnorm.backward, common | program.tensors(("diff_src", "diff_src_add"), tag))
    return program.plan("sweeps", *launches, last)
