"""Plans the kernels of layer normalization."""

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.triton.launch import Launch, add_parts, programs, tile, warps_for, whole
from benchpy.backends.triton.program import Program
from benchpy.drivers.lnorm import Lnorm
from benchpy.kernels.gpu import lnorm
from benchpy.kernels.gpu.tiles import Span
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags
from benchpy.tensors.dtypes import DATA_TYPES

_TILE, _PER_THREAD = 1024, 16
_BACKWARD_TILE, _BACKWARD_PER_THREAD = 2048, 16
# The longest row that a program holds in registers, forward and backward.
_LONGEST_BLOCKS = (16384, 8192)
# Backward, each multiprocessor gets about so many warps, which loop over the rows.
_WARPS_PER_PROCESSOR = 16
# The tiles that are loaded ahead wait in shared memory, of which some GPUs give a program 99 KB.
_PREFETCHED_BYTES = 96 << 10


def prepare(problem: Lnorm, _: Tensors, context: Context) -> Plan:
    program, (count, length) = Program(problem, context), problem.grouped_dims[::2]
    tag = problem.row_order + tags.LETTERS[len(problem.dims) - 1]
    channels = Span(length, min(whole(length).block, _LONGEST_BLOCKS[problem.is_backward]))
    (rows,) = tile((_BACKWARD_TILE if problem.is_backward else _TILE) // channels.block, count)
    common = program.tensors(("src",), tag) | {
        "means": program.data("mean", problem.row_order),
        "variances": program.data("variance", problem.row_order),
        "scale": program.data("scale"),
        "EPS": problem.eps,
        "ROWS": rows,
        "C": channels,
    }
    impl = "registers" if channels.blocks == 1 else "sweeps"
    if not problem.is_backward:
        arguments = common | program.tensors(("dst",), tag) | program.tensors(("shift",))
        arguments |= {"IS_CENTRED": problem.is_centred, "HAS_STATISTICS": "G" in problem.flags}
        warps = warps_for(_PER_THREAD, rows, channels)
        return program.plan(impl, Launch(lnorm.forward, programs(rows), arguments, warps))

    warps, before, after = warps_for(_BACKWARD_PER_THREAD, rows, channels), [], []
    common |= {"diff_dst": program.data("diff_dst", tag), "row_sums": None}
    if channels.blocks > 1 and "G" not in problem.flags:
        common["row_sums"] = program.scratch(2 * count)
        before.append(Launch(lnorm.sum_long_rows, programs(rows), common, warps))
    parts = min(rows.blocks, program.processors * max(1, _WARPS_PER_PROCESSOR // warps))
    arguments = common | program.tensors(("diff_src",), tag)
    arguments |= {"HAS_CONSTANT_STATISTICS": "G" in problem.flags, "PARTS": parts}
    tile_bytes = rows.block * channels.block * sum(DATA_TYPES[x].nbytes(1) for x in problem.dt)
    arguments["STAGES"] = 3 if 2 * tile_bytes <= _PREFETCHED_BYTES else 2
    for name in ("scale", "shift"):
        sums = program.data(f"diff_{name}")
        arguments[f"{name}_parts"] = None if sums is None else program.scratch(parts * length)
        after += [] if sums is None else [add_parts(arguments[f"{name}_parts"], sums)]
    main = Launch(lnorm.backward, parts * channels.blocks, arguments, warps)
    return program.plan(impl, *before, main, *after)
