"""Plans copies between layouts, for reorder and for kernels that need another layout."""

from collections.abc import Iterator, Sequence
from math import isqrt, prod
from typing import Any

from benchpy.backends.protocol import GpuTensor
from benchpy.backends.triton.launch import Launch, programs, span, tile
from benchpy.errors import Unsupported
from benchpy.kernels.gpu import reorder
from benchpy.tensors.layout import Layout
from benchpy.tensors.nests import Loop, coalesced, nests, share_loops

_TILE, _TRANSPOSED_TILE = 1024, 4096
_NAMES = ("src", "dst", "src_scales", "dst_scales")


def copy(
    src: GpuTensor,
    dst: GpuTensor,
    scales: Sequence[GpuTensor | None] = (None, None),
    sum_of_dst: tuple[float, int] | None = None,
) -> list[Launch]:
    """`scales` are those of src and dst. `sum_of_dst` is a scale and a zero point."""
    if not share_loops(src.layout, dst.layout):
        raise Unsupported("Case not supported: blocks of which neither divides the other")
    shape, padded = dst.layout.shape, dst.layout.padded_shape
    launches = list(_launches([*map(range, shape)], [src, dst, *scales], sum_of_dst))
    for dim in range(len(shape)):
        ranges = [*map(range, padded)]
        ranges[dim] = range(shape[dim], padded[dim])
        launches += _launches(ranges, [None, dst, None, None], None)
    return launches


def _launches(
    ranges: list[range], tensors: list[GpuTensor | None], sum_of_dst: tuple[float, int] | None
) -> Iterator[Launch]:
    """Without blocks there is one launch. With them, the last block of a dimension has its own."""
    layouts = [_broadcast(each, len(ranges)) for each in tensors]
    for starts, loops in nests(ranges, layouts):
        columns, rows, *others = _in_order(loops, len(tensors))
        layers = prod(each.trip_count for each in others)
        spans = tile(_TILE, layers, rows.trip_count, columns.trip_count)
        if 0 < rows.steps[0] < columns.steps[0]:
            # A transposition's tile is square, unless one side is too short for that.
            least_rows = span(rows.trip_count, isqrt(_TRANSPOSED_TILE)).block
            across = span(columns.trip_count, _TRANSPOSED_TILE // least_rows)
            spans = [*tile(_TRANSPOSED_TILE // across.block, layers, rows.trip_count), across]
        views = (each and each.data[start:] for each, start in zip(tensors, starts, strict=True))
        arguments: dict[str, Any] = dict(zip(_NAMES, views, strict=True)) | {
            "SUM": sum_of_dst,
            "OTHERS": tuple(each.trip_count for each in others),
            "LAYERS": spans[0],
            "ROWS": spans[1],
            "COLUMNS": spans[2],
        }
        steps = zip(*(each.steps for each in (columns, rows, *others)), strict=True)
        arguments |= {
            f"{name.upper()}_STEPS": each for name, each in zip(_NAMES, steps, strict=True)
        }
        yield Launch(reorder.copy, programs(*spans), arguments)


def _in_order(loops: Sequence[Loop], tensors: int) -> list[Loop]:
    """First the innermost loop of dst, and then the others, the innermost of src first."""
    merged = coalesced(sorted(loops, key=lambda each: each.steps[1]))
    merged[1:] = sorted(merged[1:], key=lambda each: each.steps[0])
    return merged + [Loop(1, (0,) * tensors)] * (3 - len(merged))


def _broadcast(tensor: GpuTensor | None, rank: int) -> Layout:
    if tensor is None:
        return Layout.blocked([1] * rank, [0] * rank)
    layout = tensor.layout
    if layout.is_blocked:
        return layout
    strides = [each.stride if each.size > 1 else 0 for (each,) in layout.dim_blocks]
    return Layout.blocked(layout.shape, strides)
