"""Plans matmul.c for matrices that are numpy views of the kernels' memory."""

from typing import NamedTuple, Self

from benchpy.backends.native.common.kernels import (
    FLOAT_BYTES,
    Fields,
    Kernels,
    balanced_size,
    ceil_div,
    kernels_for,
    l2_floats,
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


class MatrixB(NamedTuple):
    """The b of c = a @ b: packed as [panel][part][depth][panel width], or plain and row-major."""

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
    kernels, (rows, depth), packs = kernels_for(context.isa), a.shape, b.data.ndim == 2
    steps = [stride // FLOAT_BYTES for stride in b.data.strides]
    if packs:
        parts, width = 1, panel_width(kernels, b.columns, context.threads)
        steps = [width, 0, steps[0]]
        # A single tile reads b only once, so packing would gain nothing.
        packs = rows > kernels.tile_rows or b.columns % kernels.lanes > 0
    else:
        _, parts, _, width = b.data.shape
        steps[2] = width
    threads = threads_for(
        max(rows, 4) * depth * b.columns * parts * batch, _MIN_THREAD_WORK, context.threads
    )
    depth_chunk = balanced_size(depth, l2_floats() // _CHUNKS_IN_L2 // width)
    row_blocks = ceil_div(threads * _TASKS_PER_THREAD, batch * ceil_div(b.columns, width))
    task_rows = min(max(ceil_div(rows, row_blocks), 8 * kernels.tile_rows), _MAX_TASK_ROWS)
    return {
        "threads": threads,
        "accumulates": accumulates,
        "batch": batch,
        "rows": rows,
        "columns": b.columns,
        "depth": depth,
        "parts": parts,
        "a": a,
        "b": b.data,
        "bias": bias,
        "c": c,
        "a_row_step": a.strides[0] // FLOAT_BYTES,
        "c_row_step": c.strides[0] // FLOAT_BYTES,
        "b_panel_step": steps[0],
        "b_part_step": steps[1],
        "b_row_step": steps[2],
        "panel_width": width,
        "task_rows": round_up(balanced_size(rows, task_rows), kernels.tile_rows),
        "depth_chunk": depth_chunk,
        "packed": scratch(context, threads * depth_chunk * width * FLOAT_BYTES) if packs else None,
    }
