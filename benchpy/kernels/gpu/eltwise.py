"""A function of each element, and its gradient. The functions are in `activations`."""

import triton
import triton.language as tl

from benchpy.kernels.gpu.tiles import load


@triton.jit
def apply(
    data: tl.tensor,
    diff_dst: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    FUNCTION: tl.constexpr,
    ALPHA: tl.constexpr,
    BETA: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """With `diff_dst`, FUNCTION is a derivative."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    result = FUNCTION(load(data + offsets, inside), ALPHA, BETA)
    if diff_dst is not None:
        result *= load(diff_dst + offsets, inside)
    tl.store(out + offsets, result, inside)
