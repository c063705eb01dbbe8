"""Pooling. A lane computes one output forward, and gathers into a few inputs backward.

The windows overlap in the L1 cache, so memory is read once. The backward pass needs no atomics.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from benchpy.kernels.gpu.tiles import INFINITY, load, next_block, pixels_and_channels, unravel

# Loops over more taps or windows than this are not unrolled in full.
MOST_UNROLLED = tl.constexpr(27)


class Axis(NamedTuple):
    input: int
    output: int
    kernel: int
    stride: int
    padding: int
    # From one tap to the next.
    step: int
    # The most windows that span one input.
    windows: int
    # Backward, a lane has `cell` inputs in a row. If that is the stride, the compiler knows which
    # taps meet each of them.
    cell: int
    cells: int


@triton.jit
def _taps_inside(window: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    start = window * AXIS.stride - AXIS.padding
    first = (tl.maximum(-start, 0) + AXIS.step - 1) // AXIS.step
    end = (tl.maximum(AXIS.input - start, 0) + AXIS.step - 1) // AXIS.step
    return tl.maximum(tl.minimum(end, AXIS.kernel) - first, 0)


@triton.jit
def forward(
    src: tl.tensor,
    dst: tl.tensor,
    argmax: tl.tensor,
    ALG: tl.constexpr,
    EMPTY: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    PIXELS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """`argmax` gets the number of each winning tap. EMPTY is the maximum of no taps, if needed."""
    pixel, channel, inside = pixels_and_channels(tl.program_id(0), PIXELS, C)
    image, od, oh, ow = unravel(pixel, D.output, H.output, W.output)
    d, h, w = od * D.stride - D.padding, oh * H.stride - H.padding, ow * W.stride - W.padding
    corner = src + ((((image * D.input + d) * H.input + h) * W.input + w) * C.size + channel)

    TAPS: tl.constexpr = D.kernel * H.kernel * W.kernel
    UNROLLED: tl.constexpr = TAPS if TAPS <= MOST_UNROLLED else 4
    NEUTRAL: tl.constexpr = -INFINITY if ALG == "max" else 0.0
    result = tl.full(inside.shape, NEUTRAL, tl.float32)
    winner = tl.full(inside.shape, 0, tl.int32)
    for number in tl.range(TAPS, loop_unroll_factor=UNROLLED):
        tap = TAPS - 1 - number  # From the last one, so that the first of equal maxima wins.
        i = tap // (H.kernel * W.kernel) * D.step
        j = tap // W.kernel % H.kernel * H.step
        k = tap % W.kernel * W.step
        valid = (d + i >= 0) & (d + i < D.input) & (h + j >= 0) & (h + j < H.input)
        valid = inside & valid & (w + k >= 0) & (w + k < W.input)
        value = load(corner + ((i * H.input + j) * W.input + k) * C.size, valid, NEUTRAL)
        if ALG == "max":
            result = tl.maximum(result, value, tl.PropagateNan.ALL)
            winner = tl.where(valid & (value == result), tap, winner)
        else:
            result += value

    count = _taps_inside(od, D) * _taps_inside(oh, H) * _taps_inside(ow, W)
    if ALG == "avg_p":
        result *= 1 / TAPS
    elif ALG == "avg_np":
        result *= 1 / count.to(tl.float32)
    elif EMPTY is not None:
        result = tl.where(count == 0, EMPTY, result)
    if dst is not None:
        tl.store(dst + pixel * C.size + channel, result, inside)
    if argmax is not None:
        tl.store(argmax + pixel * C.size + channel, winner, inside)


@triton.jit
def global_average(
    src: tl.tensor, dst: tl.tensor, IMAGES: tl.constexpr, PIXELS: tl.constexpr, C: tl.constexpr
) -> None:
    """For a window that is the whole image. Several lanes share each sum."""
    number, channel = next_block(tl.program_id(0), C)
    _, image = next_block(number, IMAGES)
    image, channel = image[:, None, None], channel[None, None, :]
    inside = (image < IMAGES.size) & (channel < C.size)
    total = tl.full((IMAGES.block, PIXELS.block, C.block), 0, tl.float32)
    for first in range(0, PIXELS.size, PIXELS.block):
        pixel = first + tl.arange(0, PIXELS.block)[None, :, None]
        offsets = (image * PIXELS.size + pixel) * C.size + channel
        total += load(src + offsets, inside & (pixel < PIXELS.size))
    average = tl.sum(total, 1, keep_dims=True) * (1 / PIXELS.size)
    tl.store(dst + image * C.size + channel, average, inside)


@triton.jit
def _last_window(x: tl.tensor, AXIS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The last window that may have input x, and how far into that window x lies."""
    padded = x + AXIS.padding
    if AXIS.windows == AXIS.output:
        window = tl.full(x.shape, AXIS.output - 1, tl.int32)
        distance = padded - window * AXIS.stride
    else:
        window, distance = padded // AXIS.stride, padded % AXIS.stride
    return window, distance


@triton.jit
def _tap_at(last: tl.tuple, back: tl.tensor, AXIS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Which tap of an earlier window lies on the same input, and whether any does."""
    window, distance = last[0] - back, last[1] + back * AXIS.stride
    tap = distance // AXIS.step
    exists = (window >= 0) & (window < AXIS.output) & (distance >= 0) & (tap < AXIS.kernel)
    return tap, exists & (distance % AXIS.step == 0)


@triton.jit
def _share(window: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    return 1 / tl.maximum(_taps_inside(window, AXIS), 1).to(tl.float32)


@triton.jit
def backward(
    diff_dst: tl.tensor,
    argmax: tl.tensor,
    diff_src: tl.tensor,
    ALG: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    CELLS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    cell, channel, inside = pixels_and_channels(tl.program_id(0), CELLS, C)
    image, d, row, column = unravel(cell, D.input, H.cells, W.cells)
    WINDOWS: tl.constexpr = D.windows * H.windows * W.windows
    UNROLLED: tl.constexpr = WINDOWS if WINDOWS <= MOST_UNROLLED else 4

    for place in tl.static_range(H.cell * W.cell):
        h, w = row * H.cell + place // W.cell, column * W.cell + place % W.cell
        last_d, last_h, last_w = _last_window(d, D), _last_window(h, H), _last_window(w, W)
        od, oh, ow = last_d[0], last_h[0], last_w[0]
        last = (((image * D.output + od) * H.output + oh) * W.output + ow) * C.size + channel
        total = tl.full(inside.shape, 0, tl.float32)
        for number in tl.range(WINDOWS, loop_unroll_factor=UNROLLED):
            i = number // (H.windows * W.windows)
            j, k = number // W.windows % H.windows, number % W.windows
            tap_d, has_d = _tap_at(last_d, i, D)
            tap_h, has_h = _tap_at(last_h, j, H)
            tap_w, has_w = _tap_at(last_w, k, W)
            valid = inside & has_d & has_h & has_w
            back = -((i * H.output + j) * W.output + k) * C.size
            gradient = load(diff_dst + last + back, valid)
            if ALG == "max":
                tap = (tap_d * H.kernel + tap_h) * W.kernel + tap_w
                gradient = tl.where(tl.load(argmax + last + back, valid) == tap, gradient, 0.0)
            elif ALG == "avg_np":
                gradient *= _share(od - i, D) * _share(oh - j, H) * _share(ow - k, W)
            total += gradient

        if ALG == "avg_p":
            total *= 1 / (D.kernel * H.kernel * W.kernel)
        offsets = (((image * D.input + d) * H.input + h) * W.input + w) * C.size + channel
        tl.store(diff_src + offsets, total, inside & (h < H.input) & (w < W.input))
