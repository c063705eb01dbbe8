"""Plans matmul.c: how it reads b, how it splits the work, and products of numpy views."""

from math import gcd, lcm
from typing import NamedTuple, Self

import numpy as np

from benchpy.backends.native.common.kernels import (
    FLOAT_BYTES,
    Fields,
    Kernels,
    balanced_size,
    ceil_div,
    kernels_for,
    l2_floats,
    outgrows_caches,
    round_up,
    scratch,
    threads_for,
)
from benchpy.backends.protocol import Context
from benchpy.tensors.dtypes import Array

_TASKS_PER_THREAD = 4
# Waking a thread costs about as much as this many multiply-adds.
_MIN_THREAD_WORK = 1 << 15
_MAX_TASK_ROWS = 1024
# The chunk in use and the next one stay in L2, beside the rows of a.
_CHUNKS_IN_L2 = 4
# The most rows of a for which a plain b is read where it lies, by each method.
_MOST_SWEPT_ROWS_IN_CACHE, _MOST_SWEPT_ROWS, _MOST_UNCOPIED_ROWS, _MOST_DOTTED_ROWS = 2, 8, 24, 32
_FEWEST_SWEPT_COLUMNS, MOST_DOTTED_COLUMNS = 256, 4
# A dot product of fewer terms spends most of its time adding up the lanes.
SHORTEST_DOT, _LONG_DOT = 64, 4096
# A sweep's block of c stays in L1.
_SWEPT_SUMS = 1 << 13
# An outer product's block of b fills half of a 32 KiB L1.
_OUTER_FLOATS = 1 << 12
# How many rows of a large row-major b are read side by side.
_SHORT_CHUNKS = {"B_IN_PLACE": 128, "B_STREAMED": 32}
# Of 4-bit weights.
ROWS_PER_DWORD = 8
_BATCH_OFFSET_FIELDS = 5


class MatrixB(NamedTuple):
    """The b of c = a @ b: packed as [panel][part][depth][panel width], or plain in either order."""

    data: Array
    columns: int

    @classmethod
    def plain(cls, matrix: Array) -> Self:
        return cls(matrix, matrix.shape[1])

    def parts(self, first: int, stop: int) -> Self:
        return self._replace(data=self.data[:, first:stop])

    def stacked(self) -> Self:
        """Stack the parts along the depth, as a single part."""
        panels, parts, depth, width = self.data.shape
        return self._replace(data=self.data.reshape(panels, 1, parts * depth, width))


def panel_width(kernels: Kernels, columns: int, threads: int) -> int:
    """As wide as the register tile, unless that leaves threads without a panel."""
    vectors = ceil_div(columns, kernels.lanes)
    most = min(kernels.tile_vectors, max(2, vectors // threads))
    return balanced_size(vectors, most) * kernels.lanes


class Sizes(NamedTuple):
    rows: int
    columns: int
    depth: int
    batch: int = 1
    parts: int = 1


def suits_dots(rows: int, columns: int, depth: int) -> bool:
    """Whether b is so narrow that it pays to have its columns contiguous."""
    most = MOST_DOTTED_COLUMNS * (3 if rows <= _MOST_SWEPT_ROWS and depth >= _LONG_DOT else 1)
    return columns <= most and depth >= SHORTEST_DOT


def plain_method(kernels: Kernels, sizes: Sizes, pitch: int, is_f32: bool = True) -> str:
    """How to read a plain b of f32. `pitch` is that of its rows; 0 if its columns are contiguous.

    A copy pays off only if enough rows of a pass over it, and if b is too large for the cache.
    """
    if not pitch:
        has_few = sizes.rows <= _MOST_DOTTED_ROWS or sizes.columns <= MOST_DOTTED_COLUMNS
        return "B_DOTTED" if has_few and sizes.depth >= SHORTEST_DOT else "B_COPIED"
    is_shallow = 0 < sizes.depth <= kernels.lib.MAX_OUTER_DEPTH
    if is_f32 and is_shallow and sizes.columns >= _FEWEST_SWEPT_COLUMNS:
        return "B_OUTER"
    is_cached = _is_cached(sizes.depth * pitch)
    # Rows that are a multiple of 4 KiB apart compete for a few sets of the cache.
    has_conflicts = pitch % 1024 == 0
    if is_cached:
        most_swept = _MOST_SWEPT_ROWS_IN_CACHE
    else:  # From the last level, a panel's short pieces of rows come fast enough.
        is_far = has_conflicts or not is_f32 or outgrows_caches(sizes.depth * pitch * FLOAT_BYTES)
        most_swept = _MOST_SWEPT_ROWS if is_far else 0
    if sizes.rows <= most_swept:
        return "B_SWEPT" if sizes.columns >= _FEWEST_SWEPT_COLUMNS else "B_IN_PLACE"
    is_friendly = is_cached and pitch % kernels.lanes == 0 and not has_conflicts
    return "B_IN_PLACE" if is_friendly or sizes.rows <= _MOST_UNCOPIED_ROWS else "B_COPIED"


def _is_cached(floats: int) -> bool:
    """Whether b fits the L2 caches of about two threads."""
    return floats <= l2_floats() * 5 // 2


def blocking(
    context: Context, sizes: Sizes, method: str, width: int, is_padded: bool, group: int = 0
) -> Fields:
    """The fields of the Matmul struct that split the work. `group` is that of scales along K."""
    kernels, (rows, columns, depth, batch, parts) = kernels_for(context.isa), sizes
    work = max(rows, 4) * depth * columns * parts * batch
    threads, panels = threads_for(work, _MIN_THREAD_WORK, context.threads), ceil_div(columns, width)
    depth_chunk, task_panels = balanced_size(depth, l2_floats() // _CHUNKS_IN_L2 // width), 1
    is_plain = method in ("B_IN_PLACE", "B_STREAMED") and not is_padded
    if method == "B_SWEPT" or (is_plain and not _is_cached(depth * columns)):
        # Go along the rows of b, so that memory is read in long runs.
        depth_chunk = min(depth_chunk, _SHORT_CHUNKS.get(method, depth_chunk))
        most = (_SWEPT_SUMS if method == "B_SWEPT" and rows > 2 else l2_floats() // 4) // max(
            1, rows
        )
        task_panels = balanced_size(
            ceil_div(panels, ceil_div(threads, max(1, batch))), most // width
        )
    elif method == "B_OUTER":
        task_panels = balanced_size(panels, _OUTER_FLOATS // depth // width)
    elif method == "B_STREAMED":
        depth_chunk = max(1, depth)
    if depth_chunk < depth and (group or method in ("B_STREAMED", "B_COPIED")):
        depth_chunk = _fitting(depth_chunk, group)
    # Each block of rows makes its own copies of b. Without those, smaller tasks balance better.
    tasks = threads * _TASKS_PER_THREAD * (1 if method == "B_COPIED" or panels > 2 else 4)
    row_blocks = ceil_div(tasks, max(1, batch * ceil_div(panels, task_panels)))
    task_rows = min(max(ceil_div(rows, row_blocks), 8 * kernels.tile_rows), _MAX_TASK_ROWS)
    task_rows = round_up(balanced_size(rows, task_rows), kernels.tile_rows)
    copied_rows = task_rows * task_panels if method == "B_SWEPT" else depth_chunk
    copies = method in ("B_COPIED", "B_SWEPT") or is_plain
    return {
        "threads": threads,
        "method": getattr(kernels.lib, method),
        **sizes._asdict(),
        "b_is_padded": is_padded,
        "group_size": group,
        "panel_width": width,
        "task_rows": task_rows,
        "task_panels": task_panels,
        "depth_chunk": depth_chunk,
        "copies": scratch(context, threads * copied_rows * width * FLOAT_BYTES) if copies else None,
    }


def _fitting(chunk: int, group: int) -> int:
    """A depth chunk of about this size that holds whole groups or divides one, in whole dwords."""
    if (
        group > chunk
        and (part := gcd(group, round_up(chunk, ROWS_PER_DWORD))) >= 2 * ROWS_PER_DWORD
    ):
        return part
    return round_up(chunk, lcm(group or 1, ROWS_PER_DWORD))


def batch_offsets(*offsets: Array) -> Array:
    """The BatchOffsets structs, from the offsets in a, b, c and perhaps the rest of its fields."""
    table = np.zeros((max(each.size for each in offsets), _BATCH_OFFSET_FIELDS), np.int64)
    for column, each in enumerate(offsets):
        table[:, column] = each.ravel()
    return table


def product_fields(
    context: Context,
    a: Array,
    b: MatrixB,
    c: Array,
    bias: Array | None = None,
    accumulates: bool = False,
    batch: int = 1,
) -> Fields:
    """The Matmul struct for c = a @ b. In c, the columns of b's parts follow one another."""
    (rows, depth), is_packed = a.shape, b.data.ndim > 2
    steps = [stride // FLOAT_BYTES for stride in b.data.strides]
    sizes, method = Sizes(rows, b.columns, depth, batch), "B_IN_PLACE"
    if is_packed:
        sizes, width = sizes._replace(parts=b.data.shape[1]), b.data.shape[3]
        b_steps = {"b_panel_step": steps[0], "b_part_step": steps[1], "b_row_step": width}
    else:
        kernels, is_row_major = kernels_for(context.isa), steps[1] == 1 or b.columns == 1
        # A single column is best read as one, if nothing is to be added to its dot products.
        is_row_major &= not (
            b.columns == steps[0] == 1 and depth >= SHORTEST_DOT and not accumulates
        )
        width = panel_width(kernels, b.columns, context.threads)
        method = plain_method(kernels, sizes, max(1, steps[0]) if is_row_major else 0)
        b_steps = plain_steps(steps[0], steps[1], width, is_row_major)
    return (
        blocking(context, sizes, method, width, is_packed)
        | b_steps
        | {
            "accumulates": accumulates,
            "a": a,
            "b": b.data,
            "bias": bias,
            "c": c,
            "a_row_step": a.strides[0] // FLOAT_BYTES,
            "c_row_step": c.strides[0] // FLOAT_BYTES,
        }
    )


def plain_steps(row_step: int, column_step: int, width: int, is_row_major: bool) -> Fields:
    if is_row_major:
        return {"b_row_step": row_step, "b_panel_step": width}
    column_step = max(1, column_step)
    return {"b_row_step": 1, "b_column_step": column_step, "b_panel_step": width * column_step}
