"""Plans lnorm.c."""

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Fields,
    ceil_div,
    kernels_for,
    round_up,
    task_size,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.lnorm import Lnorm
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags

_PREFETCH_FLOATS = 1024
_PARTS_PER_THREAD = 4
# Each part clears and hands over two rows of sums, which should be a small share of its work.
_LEAST_ROWS_PER_PART = 32


def prepare(problem: Lnorm, _: Tensors, context: Context) -> Plan:
    program, threads, impl = Program(problem, context), context.threads, f"{context.isa}:rows"
    rows, channels = problem.grouped_dims[::2]
    if not rows:
        return program.plan_of_nothing(impl)
    layout = program.layout("src", problem.row_order + tags.LETTERS[len(problem.dims) - 1])
    padded = round_up(channels, CACHE_LINE_FLOATS)
    parts = min(rows, ceil_div(layout.size, task_size(layout.size, threads)))
    if has_sums := bool({"diff_scale", "diff_shift"} & program.specs.keys()):
        per_thread = min(_PARTS_PER_THREAD, max(1, rows // threads // _LEAST_ROWS_PER_PART))
        parts = min(parts, threads * per_thread)
    fields: Fields = {
        "threads": threads,
        "is_centred": problem.is_centred,
        "has_statistics": problem.is_backward or "G" in problem.flags,
        "has_constant_statistics": "G" in problem.flags,
        "eps": problem.eps,
        "rows": rows,
        "channels": channels,
        "padded_channels": padded,
        "parts": parts,
        "ahead": round_up(_PREFETCH_FLOATS, channels),
        "src": program.source("src", layout),
        "diff_dst": program.source("diff_dst", layout),
        "out": program.target("diff_src" if problem.is_backward else "dst", layout),
        "sums": program.floats(parts * 2 * padded) if has_sums else None,
    }
    fields |= {name: program.data(name, problem.row_order) for name in ("mean", "variance")}
    fields |= {name: program.data(name) for name in ("scale", "shift", "diff_scale", "diff_shift")}
    return program.plan(impl, kernels_for(context.isa).bind("lnorm_run", fields))
