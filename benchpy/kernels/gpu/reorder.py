"""A copy between any two strided views, and between types.

A tile's rows run along the loop that is contiguous in src, and its columns along the one that is
contiguous in dst. Triton then transposes it through shared memory. The OTHERS loops together number
the layers. A tensor's STEPS are its strides for the columns, the rows, and each of those loops.
"""

import triton
import triton.language as tl

from benchpy.kernels.gpu.tiles import load, next_block


@triton.jit
def _offsets(
    column: tl.tensor, row: tl.tensor, layer: tl.tensor, OTHERS: tl.constexpr, STEPS: tl.constexpr
) -> tl.tensor:
    start = 0
    for loop in tl.static_range(len(OTHERS)):
        start += layer % OTHERS[loop] * STEPS[2 + loop]
        layer //= OTHERS[loop]
    return start + row * STEPS[1] + column * STEPS[0]


@triton.jit
def copy(
    src: tl.tensor,
    dst: tl.tensor,
    src_scales: tl.tensor,
    dst_scales: tl.tensor,
    SUM: tl.constexpr,
    SRC_STEPS: tl.constexpr,
    DST_STEPS: tl.constexpr,
    SRC_SCALES_STEPS: tl.constexpr,
    DST_SCALES_STEPS: tl.constexpr,
    OTHERS: tl.constexpr,
    LAYERS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """dst = (src * src_scales + SUM[0] * (dst - SUM[1])) / dst_scales. No src stands for zeros."""
    number, column = next_block(tl.program_id(0), COLUMNS)
    number, row = next_block(number, ROWS)
    _, layer = next_block(number, LAYERS)
    layer, row, column = layer[:, None, None], row[None, :, None], column[None, None, :]
    inside = (layer < LAYERS.size) & (row < ROWS.size) & (column < COLUMNS.size)
    targets = dst + _offsets(column, row, layer, OTHERS, DST_STEPS)

    if src is None:
        value = tl.full(inside.shape, 0, tl.float32)
    else:
        value = load(src + _offsets(column, row, layer, OTHERS, SRC_STEPS), inside)
    if src_scales is not None:
        value *= load(src_scales + _offsets(column, row, layer, OTHERS, SRC_SCALES_STEPS), inside)
    if SUM is not None:
        value += SUM[0] * (load(targets, inside) - SUM[1])
    if dst_scales is not None:
        divisors = dst_scales + _offsets(column, row, layer, OTHERS, DST_SCALES_STEPS)
        value = tl.div_rn(value, load(divisors, inside, 1.0))
    tl.store(targets, value, inside)
