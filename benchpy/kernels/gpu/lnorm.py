"""Layer and RMS normalization of the rows of a matrix.

As in softmax, the sweeps over a row that fits one block share a single load.
"""

import triton
import triton.language as tl

from benchpy.kernels.gpu.tiles import load, load_or, next_block, store_if_given


@triton.jit
def _block(
    row: tl.tensor, first: tl.tensor, ROWS: tl.constexpr, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The channels, the offsets and the mask of a block of some rows."""
    channel = first + tl.arange(0, C.block)[None, :]
    return channel, row * C.size + channel, (row < ROWS.size) & (channel < C.size)


@triton.jit
def forward(
    src: tl.tensor,
    dst: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    scale: tl.tensor,
    shift: tl.tensor,
    EPS: tl.constexpr,
    IS_CENTRED: tl.constexpr,
    HAS_STATISTICS: tl.constexpr,
    ROWS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    row = next_block(tl.program_id(0), ROWS)[1][:, None]
    if HAS_STATISTICS:
        mean = load_or(means, row, row < ROWS.size, 0.0)
        variance = load(variances + row, row < ROWS.size)
    else:
        mean = tl.full(row.shape, 0, tl.float32)
        variance = tl.full(row.shape, 0, tl.float32)
        if IS_CENTRED:
            for first in range(0, C.size, C.block):
                _, offsets, inside = _block(row, first, ROWS, C)
                mean += tl.sum(load(src + offsets, inside), 1, keep_dims=True)
            mean *= 1 / C.size
        for first in range(0, C.size, C.block):
            _, offsets, inside = _block(row, first, ROWS, C)
            deviation = tl.where(inside, load(src + offsets, inside) - mean, 0.0)
            variance += tl.sum(deviation * deviation, 1, keep_dims=True)
        variance *= 1 / C.size

    inverse = tl.rsqrt(variance + EPS)
    for first in range(0, C.size, C.block):
        channel, offsets, inside = _block(row, first, ROWS, C)
        normalized = (load(src + offsets, inside) - mean) * inverse
        result = normalized * load_or(scale, channel, channel < C.size, 1.0)
        tl.store(dst + offsets, result + load_or(shift, channel, channel < C.size, 0.0), inside)
    if not HAS_STATISTICS:
        store_if_given(means, row, mean, row < ROWS.size)
        store_if_given(variances, row, variance, row < ROWS.size)


@triton.jit
def _statistics(
    means: tl.tensor, variances: tl.tensor, row: tl.tensor, EPS: tl.constexpr, ROWS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The mean, and the inverse of the standard deviation."""
    variance = load(variances + row, row < ROWS.size, 1.0)
    return load_or(means, row, row < ROWS.size, 0.0), tl.rsqrt(variance + EPS)


@triton.jit
def sum_long_rows(
    src: tl.tensor,
    diff_dst: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    scale: tl.tensor,
    row_sums: tl.tensor,
    EPS: tl.constexpr,
    ROWS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """The two sums that `backward` needs for each row, if that is longer than a block."""
    row = next_block(tl.program_id(0), ROWS)[1][:, None]
    mean, inverse = _statistics(means, variances, row, EPS, ROWS)
    slope, level = tl.full(row.shape, 0, tl.float32), tl.full(row.shape, 0, tl.float32)
    for first in range(0, C.size, C.block):
        channel, offsets, inside = _block(row, first, ROWS, C)
        gradient = load(diff_dst + offsets, inside) * load_or(scale, channel, channel < C.size, 1.0)
        normalized = (load(src + offsets, inside) - mean) * inverse
        slope += tl.sum(gradient * normalized, 1, keep_dims=True)
        level += tl.sum(gradient, 1, keep_dims=True)
    tl.store(row_sums + row, slope, row < ROWS.size)
    tl.store(row_sums + ROWS.size + row, level, row < ROWS.size)


@triton.jit
def backward(
    src: tl.tensor,
    diff_dst: tl.tensor,
    diff_src: tl.tensor,
    means: tl.tensor,
    variances: tl.tensor,
    scale: tl.tensor,
    row_sums: tl.tensor,
    scale_parts: tl.tensor,
    shift_parts: tl.tensor,
    EPS: tl.constexpr,
    HAS_CONSTANT_STATISTICS: tl.constexpr,
    PARTS: tl.constexpr,
    STAGES: tl.constexpr,
    ROWS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """A program takes every PARTS-th block of rows, and sums its part of the other gradients."""
    part, channel = next_block(tl.program_id(0), C)
    channel = channel[None, :]
    gain = load_or(scale, channel, channel < C.size, 1.0)
    diff_scale = tl.full((ROWS.block, C.block), 0, tl.float32)
    diff_shift = tl.full((ROWS.block, C.block), 0, tl.float32)
    for first in tl.range(0, ROWS.size, PARTS * ROWS.block, num_stages=STAGES):
        row = first + part * ROWS.block + tl.arange(0, ROWS.block)[:, None]
        offsets, inside = row * C.size + channel, (row < ROWS.size) & (channel < C.size)
        mean, inverse = _statistics(means, variances, row, EPS, ROWS)
        normalized = (load(src + offsets, inside) - mean) * inverse
        dy = load(diff_dst + offsets, inside)
        diff_scale += dy * normalized
        diff_shift += dy

        gradient = dy * gain
        if not HAS_CONSTANT_STATISTICS:
            if row_sums is None:
                slope = tl.sum(gradient * normalized, 1, keep_dims=True)
                level = tl.sum(gradient, 1, keep_dims=True)
            else:
                slope = load(row_sums + row, row < ROWS.size)
                level = load(row_sums + ROWS.size + row, row < ROWS.size)
            if means is not None:
                gradient -= level * (1 / C.size)
            gradient -= normalized * (slope * (1 / C.size))
        tl.store(diff_src + offsets, gradient * inverse, inside)

    offsets, inside = part * C.size + channel, channel < C.size
    store_if_given(scale_parts, offsets, tl.sum(diff_scale, 0, keep_dims=True), inside)
    store_if_given(shift_parts, offsets, tl.sum(diff_shift, 0, keep_dims=True), inside)
