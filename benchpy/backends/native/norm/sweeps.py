"""Plans bnorm_sweeps.c: the groups of channels, their rows, and how tasks divide them."""

from math import lcm, prod

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Fields,
    ceil_div,
    kernels_for,
    l2_floats,
    round_up,
    scratch,
)
from benchpy.backends.native.common.program import Program
from benchpy.drivers.bnorm import Bnorm
from benchpy.drivers.gnorm import Gnorm

_TASKS_PER_THREAD = 8
_MIN_TASK_FLOATS = 1 << 14
# Beyond this, tables that repeat the channels until they fill whole vectors outgrow L1.
_LONGEST_PERIOD = 1024
_PREFETCH_FLOATS = 1024
_DOUBLE_BYTES = 8
# Each part of each run of a unit is a task, whose cost a shorter run does not repay.
_SHORTEST_SHARED_RUN = 512
# In vectors.
_SHORT_RUN = 64
_MAX_TASK_GROUPS = 64
# With few pixels, the work for each channel is much of the whole, so the threads share that too.
_SLICE_CHANNELS, _MOST_SLICED_PIXELS = 512, 256


def working_layout(problem: Bnorm | Gnorm, lanes: int) -> tuple[str, int]:
    """The tag that the kernel works in, and how many adjacent channels make a group."""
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
    mb, channels, *spatial = problem.shape.dims
    pixels = prod(spatial) * (mb if isinstance(problem, Bnorm) else 1)
    is_wide = channels >= 4 * _SLICE_CHANNELS and pixels <= _MOST_SLICED_PIXELS
    has_groups = isinstance(problem, Gnorm) and problem.shape.g < channels
    return "axb", _SLICE_CHANNELS if is_wide and not has_groups else channels


def fields(
    program: Program, problem: Bnorm | Gnorm, groups: int, runs: int, unit_groups: int = 1
) -> Fields:
    """The Bnorm struct, without the tensors that only one of the two drivers has.

    A unit of `unit_groups` groups has to go through both sweeps together.
    """
    context, kernels = program.context, kernels_for(program.context.isa)
    mb, channels, *spatial = problem.shape.dims
    tag, block = working_layout(problem, kernels.lanes)
    layout = program.layout("src", tag)
    strip = kernels.tile_vectors * kernels.lanes
    run_length = mb * ceil_div(channels, block) * prod(spatial) * block // max(1, groups * runs)
    period = lcm(block, kernels.lanes)
    period = block if period > min(_LONGEST_PERIOD, max(run_length, kernels.lanes)) else period
    width = strip if strip % period == 0 and period % kernels.lanes == 0 else period
    pixel_step = channels if tag == "axb" else block
    is_sliced = pixel_step > block
    chunk_rows = 64 if width <= strip else 32 if width <= 4 * strip else 16
    units, unit_floats = groups // unit_groups, max(1, unit_groups * runs * run_length)
    parts = _parts(units, unit_floats, period, context.threads)
    is_worth_sharing = unit_groups == 1 or run_length >= _SHORTEST_SHARED_RUN
    parts = max(2, ceil_div(parts, unit_groups)) if parts > 1 and is_worth_sharing else 1
    has_short_runs = parts == 1 and period == kernels.lanes and run_length <= _SHORT_RUN * period
    task_units, ahead = ceil_div(_MIN_TASK_FLOATS, unit_floats), _PREFETCH_FLOATS
    if has_short_runs and runs > 1:
        share = ceil_div(units, context.threads * _TASKS_PER_THREAD)
        task_units = max(task_units, min(l2_floats() // 4 // unit_floats, share))
        ahead = groups * run_length
    elif is_sliced:
        ahead = 2 * strip
    elif width > strip:
        ahead = max(ahead, chunk_rows * width)
    task_groups = unit_groups * min(task_units, ceil_div(_MAX_TASK_GROUPS, unit_groups))
    task_groups = task_groups if parts == 1 else groups
    slots = task_groups * (context.threads if parts == 1 else 1)
    # Non-temporal stores are slow unless a strip fills whole cache lines.
    fills_lines = problem.tensors()["src"].dtype == "f32" or strip >= 2 * CACHE_LINE_FLOATS
    table_size = round_up(period, kernels.lanes)
    return {
        "threads": context.threads,
        "given_statistics": "G" in problem.flags,
        "eps": problem.eps,
        "channels": channels,
        "values_per_channel": runs * run_length // block,
        "groups": groups,
        "group_step": block if is_sliced else run_length,
        "block": block,
        "blocks": ceil_div(channels, block),
        "runs": runs,
        "run_step": groups * run_length,
        "run_length": run_length,
        "width": width,
        "period": period,
        "pixel_step": pixel_step,
        "row_step": width // block * pixel_step,
        "chunk_rows": chunk_rows,
        "ahead": ahead,
        "has_short_runs": has_short_runs,
        "parts": parts,
        "task_groups": task_groups,
        "table_size": table_size,
        "tables": program.zeros(slots * kernels.lib.BNORM_TABLES * table_size),
        "sums": scratch(context, slots * parts * 2 * table_size * _DOUBLE_BYTES),
        "src": program.source("src", layout),
        "diff_dst": program.source("diff_dst", layout),
        "out": program.target(
            "dst" if "dst" in program.specs else "diff_src", layout, may_stream=fills_lines
        ),
        **{name: program.data(name) for name in ("scale", "shift", "mean", "variance")},
    }


def _parts(units: int, unit_floats: int, period: int, threads: int) -> int:
    """How many tasks share a unit: one, if whole units keep all threads busy enough."""
    if unit_floats < 2 * _MIN_TASK_FLOATS or units >= 0.85 * round_up(units, threads):
        return 1
    # Each part has sums of its own to clear and add up.
    most = min(unit_floats // _MIN_TASK_FLOATS, max(threads, unit_floats // (256 * period)))
    return min(ceil_div(threads * _TASKS_PER_THREAD, units), most)
