"""Plans softmax.c: whether the softmax axis runs along a vector's lanes, or across vectors."""

from math import prod

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Fields,
    Kernels,
    ceil_div,
    kernels_at_most,
    kernels_for,
    l2_floats,
    round_up,
    task_size,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.softmax import Softmax
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags
from benchpy.tensors.layout import Layout

_LONG_LINE = 2048
# The fewest elements that are worth a part of a line.
_SMALLEST_PART = 2048
_TASKS_PER_THREAD = 2


def prepare(problem: Softmax, _: Tensors, context: Context) -> Plan:
    program, backward = Program(problem, context), problem.dir == "BWD_D"
    if not prod(problem.shape.dims):
        for name in problem.tensors():
            context.tensor(name)
        return program.plan(f"{context.isa}:along")
    tag, kernels = _working_layout(problem, context.isa)
    layout = Layout.from_tag(tag, problem.shape.dims)
    lines = _lines(layout, problem.axis, kernels.lanes)
    line_floats = lines["count"] * kernels.lanes
    has_long_lines = lines["is_along"] and line_floats >= _LONG_LINE
    size = task_size(layout.size, context.threads, smallest=1 << (13 if backward else 11))
    chains = 1 if has_long_lines else kernels.lib.MAX_SOFTMAX_CHAINS
    parts = _parts(lines, kernels.lanes, context.threads)
    task_lines = round_up(ceil_div(size, line_floats), chains)
    source, target = ("dst", "diff_src") if backward else ("src", "dst")
    fields: Fields = lines | {
        "threads": context.threads,
        "is_log": problem.is_log,
        "has_long_lines": has_long_lines,
        "inf_as_zero": problem.alg == "SOFTMAX_INF_AS_ZERO",
        "task_lines": task_lines if parts == 1 else 1,
        "in": program.source(source, layout),
        "diff_dst": program.source("diff_dst", layout),
        "out": program.target(target, layout, dirties_padding=True, may_stream=False),
        "parts": parts,
    }
    kept = line_floats * chains
    is_f32 = fields["in"]["type"] == fields["out"]["type"] == kernels.type_of("f32")
    if parts > 1:
        count = lines["outer"] * lines["inner"] * parts
        fields["part_statistics"] = program.floats(count * 2 * kernels.lanes)
    elif not (is_f32 or backward or problem.is_log) and kept <= l2_floats():
        fields["exponentials_step"] = step = round_up(kept, CACHE_LINE_FLOATS)
        fields["exponentials"] = program.floats(context.threads * step)
    impl = f"{kernels.isa}:{'along' if lines['is_along'] else 'across'}"
    return program.plan(impl, kernels.bind("softmax_run", fields))


def _parts(lines: Fields, lanes: int, threads: int) -> int:
    """Split the lines only if whole ones would leave threads idle."""
    count = lines["outer"] * lines["inner"]
    if count >= threads:
        return 1
    most = lines["count"] * lanes // _SMALLEST_PART
    return int(min(ceil_div(threads * _TASKS_PER_THREAD, count), most) if most >= 4 else 1)


def _working_layout(problem: Softmax, isa: str) -> tuple[str, Kernels]:
    """The source's layout, unless it leaves most lanes idle or its blocks are not one vector."""
    layout, axis = Layout.from_tag(problem.stag, problem.shape.dims), problem.axis
    outer, *blocks = layout.dim_blocks[axis]
    if blocks:
        kernels = kernels_at_most(isa, blocks[0].size)
        if [(each.size, each.stride) for each in blocks] == [(kernels.lanes, 1)]:
            return problem.stag, kernels
    elif outer.stride == 1:
        return problem.stag, kernels_at_most(isa, outer.size)
    elif 2 * outer.stride > kernels_at_most(isa, outer.stride).lanes:
        return problem.stag, kernels_at_most(isa, outer.stride)
    return tags.plain_with_last([axis], len(layout.shape)), kernels_for(isa)


def _lines(layout: Layout, axis: int, lanes: int) -> Fields:
    (outer, *blocks), length = layout.dim_blocks[axis], layout.shape[axis]
    slab = outer.size * outer.stride
    common = {"outer": layout.size // slab, "outer_step": slab, "inner_step": lanes}
    if not blocks and outer.stride > 1:
        vectors = {"inner": ceil_div(outer.stride, lanes), "count": length, "step": outer.stride}
        return common | vectors | {"is_along": False, "last_lanes": (outer.stride - 1) % lanes + 1}
    step = outer.stride if blocks else lanes
    vectors = {"inner": step // lanes, "count": ceil_div(length, lanes), "step": step}
    return common | vectors | {"is_along": True, "last_lanes": (length - 1) % lanes + 1}
