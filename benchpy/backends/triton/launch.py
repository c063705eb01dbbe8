"""A kernel with its arguments, and the choice of its tile."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import torch
import triton

from benchpy.kernels.gpu import tiles
from benchpy.kernels.gpu.tiles import Span

IS_INTERPRETED = triton.knobs.runtime.interpret
WARP = 32
# The interpreter's time goes by the number of tiles, so it gets larger ones.
_MAGNIFICATION = 16 if IS_INTERPRETED else 1
_PARTS_TILE, _PARTS_LANES = 2048, 8

if IS_INTERPRETED:
    # It computes with numpy, which warns of infinities and NaN.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton|numpy")
    # It spends half its time on checks for overflow, whose results it ignores.
    _builder = import_module("triton.runtime.interpreter").interpreter_builder
    _builder.options = replace(_builder.options, sanitize_overflow=False)


class Launch(NamedTuple):
    kernel: Any
    programs: int
    arguments: Mapping[str, Any]
    warps: int = 4
    # Whether roots and logarithms may read a denormal as zero, which makes them faster.
    flushes_denormals: bool = False

    def __call__(self) -> None:
        self.kernel[(self.programs,)](**self.arguments, **self.options)

    @property
    def options(self) -> dict[str, object]:
        return {
            "num_warps": self.warps,
            "enable_fp_fusion": True,
            "enable_reflect_ftz": self.flushes_denormals,
        }


def tile(elements: int, *sizes: int) -> list[Span]:
    """Cut a tensor into tiles of up to so many elements. Inner axes, the last, are served first."""
    spans: list[Span] = []
    for size in reversed(sizes):
        room = elements * _MAGNIFICATION // prod(each.block for each in spans)
        spans.insert(0, span(size, room))
    return spans


def span(size: int, most: int) -> Span:
    """The largest block that leaves few lanes idle at the end of the axis."""
    block = min(triton.next_power_of_2(size), max(1, most))
    allowed = max(size + size // 8, size + -size % min(block, WARP))
    while size + -size % block > allowed and not IS_INTERPRETED:
        block //= 2
    return Span(size, block)


def whole(size: int) -> Span:
    return Span(size, triton.next_power_of_2(size))


def programs(*spans: Span) -> int:
    return prod(each.blocks for each in spans)


def warps_for(per_thread: int, *spans: Span) -> int:
    """As many warps as give each thread so many elements of the tile, within CUDA's limit."""
    return min(max(prod(each.block for each in spans) // (WARP * per_thread), 1), 32)


def over_parts(kernel: Any, arguments: dict[str, Any], parts: int, channels: int) -> Launch:
    """Launch a kernel that merges each channel's partial results."""
    (lanes,) = tile(_PARTS_LANES, channels)
    (rows,) = tile(_PARTS_TILE // _PARTS_LANES, parts)
    return Launch(kernel, lanes.blocks, arguments | {"PARTS": rows, "C": lanes}, warps=8)


def add_parts(parts: torch.Tensor, sums: torch.Tensor) -> Launch:
    arguments = {"parts": parts, "sums": sums}
    return over_parts(tiles.add_parts, arguments, len(parts) // len(sums), len(sums))
