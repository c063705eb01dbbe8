"""Plans join.c."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchpy.backends.native.common.kernels import (
    FLOAT_BYTES,
    Call,
    kernels_for,
    outgrows_caches,
    task_size,
)
from benchpy.backends.protocol import Context
from benchpy.tensors.bits import address
from benchpy.tensors.dtypes import Array

# In bytes. A run's ends use ordinary stores, which would touch too many of a shorter run's lines.
_SHORTEST_STREAMED_RUN = 1024


class Run(NamedTuple):
    """`length` elements of each row of a flat source, from `first` on."""

    source: Array
    first: int
    length: int
    row_step: int


def bind(runs: Sequence[Run], target: Array, context: Context) -> Call:
    """The call that fills each row of the flat target with the runs, in order."""
    runs, size = [run for run in runs if run.length and run.source.size], target.itemsize
    stops = np.cumsum([run.length * size for run in runs], dtype=np.int64)
    table = [
        (
            address(run.source) + run.first * size,
            run.row_step * size,
            stop - run.length * size,
            stop,
        )
        for run, stop in zip(runs, stops.tolist(), strict=True)
    ]
    is_aligned = all(run.length * size % 64 == 0 for run in runs)
    is_long = all(run.length * size >= _SHORTEST_STREAMED_RUN for run in runs)
    fields = {
        "threads": context.threads,
        "streams": outgrows_caches(2 * target.nbytes) and (is_aligned or is_long),
        "rows": target.nbytes // int(stops[-1]) if runs else 0,
        "task_bytes": task_size(target.nbytes // FLOAT_BYTES, context.threads) * FLOAT_BYTES,
        "run_count": len(runs),
        "runs": np.array(table, np.int64),
        "out": target,
    }
    return kernels_for(context.isa).bind(
        "join_run", fields, keep_alive=[run.source for run in runs]
    )
