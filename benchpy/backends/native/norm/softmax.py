"""Plans softmax.c: whether the softmax axis runs along a vector's lanes, or across vectors."""

from math import prod

from benchpy.backends.native.common.kernels import (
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
# What is converted at a time, and the least of it that is contiguous.
_PIECE_FLOATS, _SHORTEST_RUN = 4096, 128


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
    fields = lines | {
        "threads": context.threads,
        "is_log": problem.is_log,
        "has_long_lines": has_long_lines,
        "inf_as_zero": problem.alg == "SOFTMAX_INF_AS_ZERO",
        "task_lines": round_up(
            ceil_div(size, line_floats), 1 if has_long_lines else kernels.tile_vectors
        ),
    }
    impl = f"{kernels.isa}:{'along' if lines['is_along'] else 'across'}"
    if staged := _staged(program, layout, fields):
        return program.plan(impl, kernels.bind("staged_softmax_run", staged))
    fields |= {
        "in": program.data("dst" if backward else "src", tag),
        "diff_dst": program.data("diff_dst", tag),
        "out": program.data("diff_src" if backward else "dst", tag, dirties_padding=True),
    }
    return program.plan(impl, kernels.bind("softmax_run", fields))


def _staged(program: Program, layout: Layout, piece: Fields) -> Fields:
    """The StagedSoftmax struct, if some tensor is not f32 and a piece fits the cache."""
    specs, threads, slab = program.specs, program.context.threads, piece["outer_step"]
    names = ("dst", "diff_src") if "diff_src" in specs else ("src", "dst")
    if all(specs[name].dtype == "f32" for name in names):
        return {}
    if piece["is_along"] or slab <= _PIECE_FLOATS or piece["count"] == 1:
        outer, rows, columns = 1, 1, layout.size
        task_columns = slab * max(1, _PIECE_FLOATS // slab)
    else:
        outer, rows, columns = piece["outer"], piece["count"], piece["step"]
        task_columns = round_up(max(_PIECE_FLOATS // rows, _SHORTEST_RUN), _SHORTEST_RUN)
        piece = piece | {"outer": 1, "step": task_columns}
    if rows * task_columns > l2_floats() // 2:
        return {}
    return {
        "threads": threads,
        "piece": piece | {"threads": 1},
        "outer": outer,
        "rows": rows,
        "columns": columns,
        "task_columns": task_columns,
        "in": program.source(names[0], layout),
        "diff_dst": program.source("diff_dst", layout),
        "out": program.target(names[1], layout, dirties_padding=True),
        "scratch": program.floats(threads * 2 * rows * task_columns),
    }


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
