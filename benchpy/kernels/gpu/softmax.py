"""Softmax along the middle axis of [outer, line, inner].

Each kernel sweeps its lines twice. If they fit one block, the compiler merges the sweeps, and the
values stay in registers. Longer lines are read again from the L2 cache.
"""

import triton
import triton.language as tl

from benchpy.kernels.gpu.tiles import INFINITY, load, next_block


@triton.jit
def _block(
    first: tl.tensor, OUTER: tl.constexpr, LINE: tl.constexpr, INNER: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The offsets and the mask of a block of this program's lines."""
    number, inner = next_block(tl.program_id(0), INNER)
    _, outer = next_block(number, OUTER)
    outer, inner = outer[:, None, None], inner[None, None, :]
    index = first + tl.arange(0, LINE.block)[None, :, None]
    inside = (outer < OUTER.size) & (index < LINE.size) & (inner < INNER.size)
    return (outer * LINE.size + index) * INNER.size + inner, inside


@triton.jit
def _finite(top: tl.tensor) -> tl.tensor:
    """What to subtract before exp. If all values are -inf, subtracting that would give NaN."""
    return tl.where(top == -INFINITY, 0.0, top)


@triton.jit
def forward(
    src: tl.tensor,
    dst: tl.tensor,
    ALG: tl.constexpr,
    OUTER: tl.constexpr,
    LINE: tl.constexpr,
    INNER: tl.constexpr,
) -> None:
    top = tl.full((OUTER.block, 1, INNER.block), -INFINITY, tl.float32)
    total = tl.full(top.shape, 0, tl.float32)
    for first in range(0, LINE.size, LINE.block):
        offsets, inside = _block(first, OUTER, LINE, INNER)
        x = load(src + offsets, inside, -INFINITY)
        earlier_top, top = top, tl.maximum(top, tl.max(x, 1, keep_dims=True))
        total *= tl.exp(earlier_top - _finite(top))
        total += tl.sum(tl.exp(x - _finite(top)), 1, keep_dims=True)

    inverse = 1 / total
    if ALG == "SOFTMAX_INF_AS_ZERO":
        inverse = tl.where(total == 0, 0.0, inverse)
    for first in range(0, LINE.size, LINE.block):
        offsets, inside = _block(first, OUTER, LINE, INNER)
        z = load(src + offsets, inside, -INFINITY) - _finite(top)
        result = z - tl.log(total) if ALG == "LOGSOFTMAX" else tl.exp(z) * inverse
        tl.store(dst + offsets, result, inside)


@triton.jit
def backward(
    dst: tl.tensor,
    diff_dst: tl.tensor,
    diff_src: tl.tensor,
    ALG: tl.constexpr,
    OUTER: tl.constexpr,
    LINE: tl.constexpr,
    INNER: tl.constexpr,
) -> None:
    total = tl.full((OUTER.block, 1, INNER.block), 0, tl.float32)
    for first in range(0, LINE.size, LINE.block):
        offsets, inside = _block(first, OUTER, LINE, INNER)
        y, dy = load(dst + offsets, inside), load(diff_dst + offsets, inside)
        total += tl.sum(dy if ALG == "LOGSOFTMAX" else y * dy, 1, keep_dims=True)

    for first in range(0, LINE.size, LINE.block):
        offsets, inside = _block(first, OUTER, LINE, INNER)
        y, dy = load(dst + offsets, inside), load(diff_dst + offsets, inside)
        result = dy - tl.exp(y) * total if ALG == "LOGSOFTMAX" else y * (dy - total)
        tl.store(diff_src + offsets, result, inside)
