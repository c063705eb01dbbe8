"""Plans bnorm.c: the groups of channels, their rows, and how tasks divide them."""

from math import lcm, prod

from benchpy.backends.native.common.kernels import (
    Fields,
    ceil_div,
    kernels_for,
    l2_floats,
    outgrows_caches,
    round_up,
    scratch,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.base.sizes import bytes_moved
from benchpy.drivers.bnorm import Bnorm
from benchpy.numerics.expectation import Tensors

_TASKS_PER_THREAD = 8
_MIN_TASK_FLOATS = 1 << 14
# Beyond this, tables that repeat the channels until they fill whole vectors outgrow L1.
_LONGEST_PERIOD = 1024
_PREFETCH_FLOATS = 1024
_DOUBLE_BYTES = 8
# In vectors.
_SHORT_RUN = 64
_MAX_TASK_GROUPS = 64


def prepare(problem: Bnorm, _: Tensors, context: Context) -> Plan:
    kernels, program = kernels_for(context.isa), Program(problem, context)
    mb, channels, *spatial = problem.shape.dims
    pixels, strip = prod(spatial), kernels.tile_vectors * kernels.lanes
    tag, block = _layout(problem, kernels.lanes)
    groups = ceil_div(channels, block)
    runs, run_length = (1, mb * pixels * block) if groups == 1 else (mb, pixels * block)
    period = lcm(block, kernels.lanes)
    period = block if period > min(_LONGEST_PERIOD, max(run_length, kernels.lanes)) else period
    width = strip if strip % period == 0 and period % kernels.lanes == 0 else period
    chunk_rows = [64, 64] if width <= strip else [8, 16]
    group_floats = max(1, runs * run_length)
    parts = _parts(groups, group_floats, period, context.threads)
    has_short_runs = parts == 1 and period == kernels.lanes and run_length <= _SHORT_RUN * period
    task_groups, ahead = (
        min(ceil_div(_MIN_TASK_FLOATS, group_floats), _MAX_TASK_GROUPS),
        _PREFETCH_FLOATS,
    )
    if has_short_runs:
        share = ceil_div(groups, context.threads * _TASKS_PER_THREAD)
        task_groups = max(
            task_groups, min(l2_floats() // 4 // group_floats, share, _MAX_TASK_GROUPS)
        )
        ahead = groups * run_length
    elif width > strip:
        ahead = max(ahead, chunk_rows[1] * width)
    slots = context.threads * task_groups if parts == 1 else groups
    table_size = round_up(period, kernels.lanes)
    fields: Fields = {
        "threads": context.threads,
        "streams": outgrows_caches(bytes_moved(problem)) and not problem.inplace,
        "relu": problem.has_relu,
        "given_statistics": "G" in problem.flags,
        "eps": problem.eps,
        "channels": channels,
        "values_per_channel": mb * pixels,
        "groups": groups,
        "group_step": run_length,
        "block": block,
        "runs": runs,
        "run_step": groups * run_length,
        "run_length": run_length,
        "width": width,
        "period": period,
        "chunk_rows": chunk_rows,
        "ahead": ahead,
        "has_short_runs": has_short_runs,
        "parts": parts,
        "task_groups": task_groups,
        "out": program.data("diff_src" if problem.is_backward else "dst", tag),
        "table_size": table_size,
        "tables": program.zeros(slots * kernels.lib.BNORM_TABLES * table_size),
        "sums": scratch(context, slots * parts * 2 * table_size * _DOUBLE_BYTES),
    }
    for name in ("src", "src_add", "diff_dst", "diff_src_add"):
        fields[name] = program.data(name, tag)
    for name in ("scale", "shift", "diff_scale", "diff_shift", "mean", "variance"):
        fields[name] = program.data(name)
    if fields["mean"] is None:
        fields |= {"mean": program.floats(channels), "variance": program.floats(channels)}
    return program.plan(f"{context.isa}:two_sweeps", kernels.bind("bnorm_run", fields))


def _layout(problem: Bnorm, lanes: int) -> tuple[str, int]:
    """The tag that the kernel works in, and how many channels are innermost in it."""
    layout = problem.tensors()["src"].layout
    assert layout
    if block := layout.channel_block:
        return f"aBx{block}b", block
    # A plane of a few pixels would leave most lanes idle.
    if (
        layout.matches_tag("abx")
        and not layout.matches_tag("axb")
        and 2 * prod(layout.shape[2:]) > lanes
    ):
        return "abx", 1
    return "axb", problem.shape.ic


def _parts(groups: int, group_floats: int, period: int, threads: int) -> int:
    """How many tasks share a group: one, if whole groups keep all threads busy enough."""
    if group_floats < 2 * _MIN_TASK_FLOATS or groups >= 0.85 * round_up(groups, threads):
        return 1
    # Each part has sums of its own to clear and add up.
    most = min(group_floats // _MIN_TASK_FLOATS, max(threads, group_floats // (256 * period)))
    return min(ceil_div(threads * _TASKS_PER_THREAD, groups), most)
