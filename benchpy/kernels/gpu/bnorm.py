"""Batch normalization of [outer, channel, inner]: abx has the pixels inside, and axb outside.

A first sweep leaves a part of each channel's sums for each program. A small kernel merges those,
and a second sweep writes the result. In both sweeps a program takes STEPS tiles along `outer`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from benchpy.kernels.gpu.tiles import load, load_or, next_block, store_if_given


class Parameters(NamedTuple):
    """One value for each channel. Scale and shift are optional."""

    mean: tl.tensor
    variance: tl.tensor
    scale: tl.tensor
    shift: tl.tensor


@triton.jit
def _first_tile(
    number: tl.tensor,
    OUTER: tl.constexpr,
    C: tl.constexpr,
    INNER: tl.constexpr,
    STEPS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The indices of a program's first tile, and which part of its channels it has."""
    INNER_BLOCKS: tl.constexpr = (INNER.size + INNER.block - 1) // INNER.block
    rest, inner = next_block(number, INNER)
    rest, channel = next_block(rest, C)
    outer = rest * (STEPS * OUTER.block) + tl.arange(0, OUTER.block)
    part = rest * INNER_BLOCKS + number % INNER_BLOCKS
    return outer[:, None, None], channel[None, :, None], inner[None, None, :], part


@triton.jit
def _addressed(
    outer: tl.tensor,
    channel: tl.tensor,
    inner: tl.tensor,
    OUTER: tl.constexpr,
    C: tl.constexpr,
    INNER: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    inside = (outer < OUTER.size) & (channel < C.size) & (inner < INNER.size)
    return (outer * C.size + channel) * INNER.size + inner, inside


@triton.jit
def _channel_sums(values: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(values, 2, keep_dims=True), 0, keep_dims=True)


@triton.jit
def _merged(
    count: tl.tensor, mean: tl.tensor, squares: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Chan's formula: the count, the mean and the squared deviations of all lanes together."""
    total = _channel_sums(count)
    centre = tl.div_rn(_channel_sums(count * mean), total)
    return total, centre, _channel_sums(squares + count * (mean - centre) * (mean - centre))


@triton.jit
def partial_statistics(
    src: tl.tensor,
    parts: tl.tensor,
    OUTER: tl.constexpr,
    C: tl.constexpr,
    INNER: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Each lane runs Welford's update, which does not cancel if the mean is far from zero."""
    outer, channel, inner, part = _first_tile(tl.program_id(0), OUTER, C, INNER, STEPS)
    count = tl.full((OUTER.block, C.block, INNER.block), 0, tl.float32)
    mean, squares = count, count
    weight = 1.0
    for step in tl.range(STEPS, num_stages=3):
        offsets, inside = _addressed(outer + step * OUTER.block, channel, inner, OUTER, C, INNER)
        x = load(src + offsets, inside)
        deviation = tl.where(inside, x - mean, 0.0)
        mean += deviation * (1 / weight)
        squares += deviation * (x - mean)
        count = tl.where(inside, weight, count)
        weight += 1.0

    merged = _merged(count, mean, squares)
    for kind in tl.static_range(3):
        tl.store(parts + (3 * part + kind) * C.size + channel, merged[kind], channel < C.size)


@triton.jit
def merge_statistics(
    parts: tl.tensor, means: tl.tensor, variances: tl.tensor, PARTS: tl.constexpr, C: tl.constexpr
) -> None:
    channel = next_block(tl.program_id(0), C)[1][None, :, None]
    count = tl.full((PARTS.block, C.block, 1), 0, tl.float32)
    mean, squares = count, count
    for first in range(0, PARTS.size, PARTS.block):
        part = first + tl.arange(0, PARTS.block)[:, None, None]
        place, inside = (
            parts + 3 * part * C.size + channel,
            (part < PARTS.size) & (channel < C.size),
        )
        more, deviation = load(place, inside), load(place + C.size, inside) - mean
        weight = tl.div_rn(more, tl.maximum(count + more, 1.0))
        squares += load(place + 2 * C.size, inside) + count * weight * deviation * deviation
        mean += deviation * weight
        count += more

    count, mean, squares = _merged(count, mean, squares)
    tl.store(means + channel, mean, channel < C.size)
    tl.store(variances + channel, tl.div_rn(squares, count), channel < C.size)


@triton.jit
def _loaded(
    given: Parameters, channel: tl.tensor, EPS: tl.constexpr, C: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The mean, the inverse of the standard deviation, that times the scale, and the shift."""
    inside = channel < C.size
    inverse = tl.rsqrt(load(given.variance + channel, inside, 1.0) + EPS)
    gain = inverse * load_or(given.scale, channel, inside, 1.0)
    shift = load_or(given.shift, channel, inside, 0.0)
    return load(given.mean + channel, inside), inverse, gain, shift


@triton.jit
def _before_relu(
    deviation: tl.tensor,
    gain: tl.tensor,
    shift: tl.tensor,
    src_add: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
) -> tl.tensor:
    result = deviation * gain + shift
    if src_add is not None:
        result += load(src_add + offsets, inside)
    return result


@triton.jit
def _from_the_end() -> tl.tensor:
    """The second sweep starts with what the first has left in the L2 cache."""
    return tl.num_programs(0) - 1 - tl.program_id(0)


@triton.jit
def normalize(
    src: tl.tensor,
    src_add: tl.tensor,
    dst: tl.tensor,
    given: Parameters,
    EPS: tl.constexpr,
    RELU: tl.constexpr,
    OUTER: tl.constexpr,
    C: tl.constexpr,
    INNER: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    outer, channel, inner, _ = _first_tile(_from_the_end(), OUTER, C, INNER, STEPS)
    mean, _inverse, gain, shift = _loaded(given, channel, EPS, C)
    for step in range(STEPS):
        offsets, inside = _addressed(outer + step * OUTER.block, channel, inner, OUTER, C, INNER)
        deviation = load(src + offsets, inside) - mean
        result = _before_relu(deviation, gain, shift, src_add, offsets, inside)
        if RELU:
            result = tl.maximum(result, 0.0, tl.PropagateNan.ALL)
        tl.store(dst + offsets, result, inside)


@triton.jit
def partial_gradients(
    src: tl.tensor,
    src_add: tl.tensor,
    diff_dst: tl.tensor,
    given: Parameters,
    scale_parts: tl.tensor,
    shift_parts: tl.tensor,
    EPS: tl.constexpr,
    RELU: tl.constexpr,
    OUTER: tl.constexpr,
    C: tl.constexpr,
    INNER: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    outer, channel, inner, part = _first_tile(tl.program_id(0), OUTER, C, INNER, STEPS)
    mean, inverse, gain, shift = _loaded(given, channel, EPS, C)
    products = tl.full((OUTER.block, C.block, INNER.block), 0, tl.float32)
    gradients = products
    for step in tl.range(STEPS, num_stages=3):
        offsets, inside = _addressed(outer + step * OUTER.block, channel, inner, OUTER, C, INNER)
        deviation, dy = load(src + offsets, inside) - mean, load(diff_dst + offsets, inside)
        if RELU:
            is_open = _before_relu(deviation, gain, shift, src_add, offsets, inside) > 0
            dy = tl.where(is_open, dy, 0.0)
        products += dy * deviation
        gradients += dy

    offsets = part * C.size + channel
    tl.store(scale_parts + offsets, _channel_sums(products) * inverse, channel < C.size)
    tl.store(shift_parts + offsets, _channel_sums(gradients), channel < C.size)


@triton.jit
def backward(
    src: tl.tensor,
    src_add: tl.tensor,
    diff_dst: tl.tensor,
    given: Parameters,
    diff_scale: tl.tensor,
    diff_shift: tl.tensor,
    diff_src: tl.tensor,
    diff_src_add: tl.tensor,
    EPS: tl.constexpr,
    RELU: tl.constexpr,
    OUTER: tl.constexpr,
    C: tl.constexpr,
    INNER: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Without `diff_scale` and `diff_shift`, the statistics count as constants."""
    outer, channel, inner, _ = _first_tile(_from_the_end(), OUTER, C, INNER, STEPS)
    mean, inverse, gain, shift = _loaded(given, channel, EPS, C)
    SHARE: tl.constexpr = 1 / (OUTER.size * INNER.size)
    slope = load_or(diff_scale, channel, channel < C.size, 0.0) * SHARE * inverse
    level = load_or(diff_shift, channel, channel < C.size, 0.0) * SHARE
    for step in range(STEPS):
        offsets, inside = _addressed(outer + step * OUTER.block, channel, inner, OUTER, C, INNER)
        deviation, dy = load(src + offsets, inside) - mean, load(diff_dst + offsets, inside)
        if RELU:
            is_open = _before_relu(deviation, gain, shift, src_add, offsets, inside) > 0
            dy = tl.where(is_open, dy, 0.0)
        store_if_given(diff_src_add, offsets, dy, inside)
        if diff_scale is not None:
            dy -= deviation * slope + level
        tl.store(diff_src + offsets, dy * gain, inside)
