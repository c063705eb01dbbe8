"""Local response normalization, in a box that reaches equally far to both sides along d, h and w.

Across channels, the planner passes the channels as w.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from benchpy.kernels.gpu.tiles import load, pixels_and_channels, unravel

MOST_UNROLLED = tl.constexpr(27)


class Box(NamedTuple):
    depth: int
    height: int
    width: int
    channels: int
    # How far a window reaches along each axis.
    d: int
    h: int
    w: int
    taps: int


class Formula(NamedTuple):
    """dst = src * base ** -beta, where base = k + weight * the window's sum of squares."""

    k: float
    weight: float
    beta: float


@triton.jit
def _tile(
    BOX: tl.constexpr, PIXELS: tl.constexpr, C: tl.constexpr
) -> tuple[tl.tensor, tl.tuple, tl.tensor]:
    """Return the offsets of this program's elements, their place (d, h, w), and their mask."""
    pixel, channel, inside = pixels_and_channels(tl.program_id(0), PIXELS, C)
    _, d, h, w = unravel(pixel, BOX.depth, BOX.height, BOX.width)
    return pixel * C.size + channel, (d, h, w), inside


@triton.jit
def _neighbour(place: tl.tuple, tap: tl.tensor, BOX: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return how far away a tap is in memory, and whether it exists."""
    i = tap // ((2 * BOX.h + 1) * (2 * BOX.w + 1)) - BOX.d
    j = tap // (2 * BOX.w + 1) % (2 * BOX.h + 1) - BOX.h
    k = tap % (2 * BOX.w + 1) - BOX.w
    d, h, w = place[0] + i, place[1] + j, place[2] + k
    exists = (d >= 0) & (d < BOX.depth) & (h >= 0) & (h < BOX.height) & (w >= 0) & (w < BOX.width)
    return ((i * BOX.height + j) * BOX.width + k) * BOX.channels, exists


@triton.jit
def _window_sum(
    centre: tl.tensor,
    place: tl.tuple,
    inside: tl.tensor,
    BOX: tl.constexpr,
    SQUARES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The sum of the values in the window, or of their squares; and the value at its centre."""
    UNROLLED: tl.constexpr = BOX.taps if BOX.taps <= MOST_UNROLLED else 4
    total = tl.full(inside.shape, 0, tl.float32)
    own = total
    for tap in tl.range(BOX.taps, loop_unroll_factor=UNROLLED):
        distance, exists = _neighbour(place, tap, BOX)
        value = load(centre + distance, inside & exists)
        total += value * value if SQUARES else value
        own = tl.where(tap == BOX.taps // 2, value, own)
    return total, own


@triton.jit
def _powers(squares: tl.tensor, FORMULA: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return base ** -beta, and 1 / base."""
    base = FORMULA.k + FORMULA.weight * squares
    if FORMULA.beta == 0.75:
        root = tl.rsqrt(base)
        power, inverse = root * tl.sqrt(root), root * root
    elif FORMULA.beta == 0:
        power, inverse = tl.full(base.shape, 1, tl.float32), 1 / base
    else:
        power, inverse = tl.exp2(-FORMULA.beta * tl.log2(base)), 1 / base
    return power, inverse


@triton.jit
def forward(
    src: tl.tensor,
    dst: tl.tensor,
    FORMULA: tl.constexpr,
    BOX: tl.constexpr,
    PIXELS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    offsets, place, inside = _tile(BOX, PIXELS, C)
    squares, x = _window_sum(src + offsets, place, inside, BOX, True)
    tl.store(dst + offsets, x * _powers(squares, FORMULA)[0], inside)


@triton.jit
def terms_of_gradient(
    src: tl.tensor,
    diff_dst: tl.tensor,
    terms: tl.tensor,
    FORMULA: tl.constexpr,
    BOX: tl.constexpr,
    PIXELS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """What each element passes back to those in its window. `backward` adds these up."""
    offsets, place, inside = _tile(BOX, PIXELS, C)
    squares, x = _window_sum(src + offsets, place, inside, BOX, True)
    power, inverse = _powers(squares, FORMULA)
    tl.store(terms + offsets, load(diff_dst + offsets, inside) * power * x * inverse, inside)


@triton.jit
def backward(
    src: tl.tensor,
    diff_dst: tl.tensor,
    terms: tl.tensor,
    diff_src: tl.tensor,
    FORMULA: tl.constexpr,
    BOX: tl.constexpr,
    PIXELS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    offsets, place, inside = _tile(BOX, PIXELS, C)
    squares, x = _window_sum(src + offsets, place, inside, BOX, True)
    own = load(diff_dst + offsets, inside) * _powers(squares, FORMULA)[0]
    passed = _window_sum(terms + offsets, place, inside, BOX, False)[0]
    tl.store(diff_src + offsets, own - passed * x * (2 * FORMULA.beta * FORMULA.weight), inside)


@triton.jit
def _run(
    RUN: tl.constexpr, BOX: tl.constexpr, RUNS: tl.constexpr, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each lane has RUN elements along w. Return the first one's offset and its w, and the mask."""
    PER_ROW: tl.constexpr = (BOX.width + RUN - 1) // RUN
    run, channel, inside = pixels_and_channels(tl.program_id(0), RUNS, C)
    row, _d, _h, number = unravel(run, 1, 1, PER_ROW)
    offsets = (row * BOX.width + number * RUN) * C.size + channel
    # Only some of a run's loads may be aligned better than this, and all should have one layout.
    ALIGNMENT: tl.constexpr = min(C.size & -C.size, C.block)
    return tl.multiple_of(offsets, (1, ALIGNMENT)), number * RUN, inside


@triton.jit
def _load_run(
    first: tl.tensor,
    w: tl.tensor,
    inside: tl.tensor,
    RUN: tl.constexpr,
    MARGIN: tl.constexpr,
    BOX: tl.constexpr,
) -> tl.tuple:
    """A run's values, with MARGIN more at both ends. Those beyond the tensor are zeros."""
    values: tl.tuple = ()
    for k in tl.static_range(-MARGIN, RUN + MARGIN):
        exists = (w + k >= 0) & (w + k < BOX.width)
        values += (load(first + k * BOX.channels, inside & exists),)
    return values


@triton.jit
def _squares(x: tl.tuple, FIRST: tl.constexpr, TAPS: tl.constexpr) -> tl.tensor:
    total = x[FIRST] * x[FIRST]
    for k in tl.static_range(FIRST + 1, FIRST + TAPS):
        total += x[k] * x[k]
    return total


@triton.jit
def forward_in_runs(
    src: tl.tensor,
    dst: tl.tensor,
    FORMULA: tl.constexpr,
    RUN: tl.constexpr,
    BOX: tl.constexpr,
    RUNS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """For a short window along w. The elements of a run share their loads."""
    offsets, w, inside = _run(RUN, BOX, RUNS, C)
    x = _load_run(src + offsets, w, inside, RUN, BOX.w, BOX)
    for k in tl.static_range(RUN):
        result = x[k + BOX.w] * _powers(_squares(x, k, BOX.taps), FORMULA)[0]
        tl.store(dst + offsets + k * C.size, result, inside & (w + k < BOX.width))


@triton.jit
def backward_in_runs(
    src: tl.tensor,
    diff_dst: tl.tensor,
    diff_src: tl.tensor,
    FORMULA: tl.constexpr,
    RUN: tl.constexpr,
    BOX: tl.constexpr,
    RUNS: tl.constexpr,
    C: tl.constexpr,
) -> None:
    """For a short window along w. One pass will do, as a run computes its neighbours' terms."""
    REACH: tl.constexpr = BOX.w
    offsets, w, inside = _run(RUN, BOX, RUNS, C)
    x = _load_run(src + offsets, w, inside, RUN, 2 * REACH, BOX)
    dy = _load_run(diff_dst + offsets, w, inside, RUN, REACH, BOX)
    own: tl.tuple = ()
    terms: tl.tuple = ()
    for k in tl.static_range(RUN + 2 * REACH):
        power, inverse = _powers(_squares(x, k, BOX.taps), FORMULA)
        own += (dy[k] * power,)
        exists = (w + (k - REACH) >= 0) & (w + (k - REACH) < BOX.width)
        terms += (tl.where(exists, own[k] * x[k + REACH] * inverse, 0.0),)

    for k in tl.static_range(RUN):
        passed = terms[k]
        for other in tl.static_range(k + 1, k + BOX.taps):
            passed += terms[other]
        result = own[k + REACH] - passed * x[k + 2 * REACH] * (2 * FORMULA.beta * FORMULA.weight)
        tl.store(diff_src + offsets + k * C.size, result, inside & (w + k < BOX.width))
