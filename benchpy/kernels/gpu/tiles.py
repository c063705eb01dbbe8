"""How a program finds its tile of a tensor, and what else the kernels share."""

from typing import NamedTuple

import triton
import triton.language as tl

INFINITY = tl.constexpr(float("inf"))


class Span(NamedTuple):
    """An axis of `size` indices, of which a tile holds `block`: a power of two."""

    size: int
    block: int

    @property
    def blocks(self) -> int:
        return -(-self.size // self.block)


@triton.jit
def next_block(number: tl.tensor, SPAN: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A program's number has a digit for each axis, the innermost last. Take off the last digit.

    Return the remaining digits, and the indices of the program's block along that axis.
    """
    BLOCKS: tl.constexpr = (SPAN.size + SPAN.block - 1) // SPAN.block
    return number // BLOCKS, number % BLOCKS * SPAN.block + tl.arange(0, SPAN.block)


@triton.jit
def load(pointers: tl.tensor, mask: tl.tensor, other: tl.constexpr = 0.0) -> tl.tensor:
    return tl.load(pointers, mask, other).to(tl.float32)


@triton.jit
def load_or(
    tensor: tl.tensor, offsets: tl.tensor, mask: tl.tensor, default: tl.constexpr
) -> tl.tensor:
    """Load from an optional tensor."""
    if tensor is None:
        values = tl.full(offsets.shape, default, tl.float32)
    else:
        values = load(tensor + offsets, mask, default)
    return values


@triton.jit
def store_if_given(
    tensor: tl.tensor, offsets: tl.tensor, values: tl.tensor, mask: tl.tensor
) -> None:
    if tensor is not None:
        tl.store(tensor + offsets, values, mask)


@triton.jit
def pixels_and_channels(
    number: tl.tensor, PIXELS: tl.constexpr, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A tile of images in the order [image, d, h, w, channel]. Return its indices and its mask.

    abx has this order too, if each channel counts as an image.
    """
    number, channel = next_block(number, CHANNELS)
    pixel = number * PIXELS.block + tl.arange(0, PIXELS.block)
    # Without this hint a thread gets several pixels in a row, and a warp's loads are far apart.
    pixel = tl.max_contiguous(pixel, 1)
    pixel, channel = pixel[:, None], channel[None, :]
    return pixel, channel, (pixel < PIXELS.size) & (channel < CHANNELS.size)


@triton.jit
def unravel(
    index: tl.tensor, D: tl.constexpr, H: tl.constexpr, W: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Split a flat index into image, d, h and w."""
    rows = (index.to(tl.uint32) // W).to(tl.int32)  # Unsigned division takes fewer instructions.
    w = (index.to(tl.uint32) % W).to(tl.int32)
    return rows // H // D, rows // H % D, rows % H, w


@triton.jit
def add_parts(parts: tl.tensor, sums: tl.tensor, PARTS: tl.constexpr, C: tl.constexpr) -> None:
    """Add up a matrix [part, channel] of partial sums. Unlike atomics, this has a fixed order."""
    _, channel = next_block(tl.program_id(0), C)
    total = tl.full((PARTS.block, C.block), 0, tl.float32)
    for first in range(0, PARTS.size, PARTS.block):
        part = first + tl.arange(0, PARTS.block)[:, None]
        inside = (part < PARTS.size) & (channel[None, :] < C.size)
        total += load(parts + part * C.size + channel[None, :], inside)
    tl.store(sums + channel, tl.sum(total, 0), channel < C.size)
