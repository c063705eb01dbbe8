"""Plans partials.c: the sums of each part of the pixels, for the gradients of weights and bias."""

from benchpy.backends.native.kernels import CACHE_LINE_FLOATS, Fields, round_up
from benchpy.backends.native.program import Program
from benchpy.tensors.dtypes import Array


def fields(program: Program, diff_weights: Array | None, parts: int) -> Fields:
    assert diff_weights is not None
    diff_bias = program.data("diff_bias", "a")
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
