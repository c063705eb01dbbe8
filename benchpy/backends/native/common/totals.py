"""Plans partials.c: partial sums of the weight and bias gradients, one per part of the pixels."""

from math import prod

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Call,
    Fields,
    kernels_for,
    round_up,
    threads_for,
)
from benchpy.backends.native.common.program import Program
from benchpy.tensors.dtypes import Array

# Waking a thread costs about as much as adding this many floats.
_MIN_THREAD_FLOATS = 1 << 14


def fields(
    program: Program, diff_weights: Array | None, parts: int, has_bias: bool = True
) -> Fields:
    assert diff_weights is not None
    diff_bias = program.data("diff_bias", "a") if has_bias else None
    bias_size = 0 if diff_bias is None else diff_bias.size
    part_step = round_up(diff_weights.size + bias_size, CACHE_LINE_FLOATS)
    return {
        "parts": parts,
        "part_step": part_step,
        "weights_size": diff_weights.size,
        "bias_size": bias_size,
        "weights": diff_weights,
        "bias": diff_bias,
        "partials": program.floats((parts - 1) * part_step),
    }


def bias_gradient(program: Program) -> list[Call]:
    """The calls that sum the bias gradient, if there is one, for a kernel that does not."""
    diff_bias = program.data("diff_bias", "a")
    if diff_bias is None:
        return []
    diff_dst = program.source("diff_dst", program.layout("diff_dst", "axb"))
    mb, _, *spatial = program.specs["diff_dst"].shape
    return [column_sums(program, diff_dst, mb * prod(spatial), diff_bias)]


def column_sums(program: Program, matrix: Fields, rows: int, sums: Array) -> Call:
    """`matrix` is a Source struct."""
    threads = threads_for(rows * sums.size, _MIN_THREAD_FLOATS, program.context.threads)
    totals = fields(program, sums, max(1, min(threads, rows // 4)), has_bias=False)
    job = {"threads": threads, "rows": rows, "in": matrix, "totals": totals}
    return kernels_for(program.context.isa).bind("column_sums_run", job)
