"""One instruction set's kernels, and calls to them with their arguments bound."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from benchpy.backends.protocol import Context
from benchpy.devices.machine import cache_bytes, last_cache_bytes
from benchpy.kernels.isa import load
from benchpy.tensors.bits import address
from benchpy.tensors.dtypes import Array

Call = Callable[[], object]
# The fields of a C struct: numbers, arrays for pointers, and lists or dicts for inner structs.
Fields = dict[str, Any]

FLOAT_BYTES = 4
CACHE_LINE_FLOATS = 16

# The CPU prefetches past a thread's scratch, and must not take lines that another writes.
_GAP_FLOATS = 1024
# A larger last-level cache is shared by so many cores that a few seldom get more of it.
_LARGEST_OWN_CACHE = 32 << 20
_FLAT_TASKS_PER_THREAD = 8
# In floats. Waking a thread costs about as much as half of the smallest task.
_MIN_FLAT_TASK, _MAX_FLAT_TASK = 1 << 13, 1 << 17


class Structs(NamedTuple):
    """The value of a field that points to structs of this name."""

    name: str
    items: list[Fields]


class Kernels:
    def __init__(self, isa: str) -> None:
        module = load(isa)
        self.isa = isa
        self.lib, self._ffi = module.lib, module.ffi
        self.lanes: int = self.lib.vector_lanes
        self.tile_rows: int = self.lib.tile_rows
        self.tile_vectors: int = self.lib.tile_vectors

    def bind(self, function: str, fields: Fields, keep_alive: Sequence[Array] = ()) -> Call:
        """Bind a kernel to its struct. `keep_alive` lists arrays that `fields` has only as raw
        addresses."""
        kernel, arrays = getattr(self.lib, function), list[object](keep_alive)
        struct = self._ffi.new(self._ffi.typeof(kernel).args[0], self._to_c(fields, arrays))
        call = partial(kernel, struct)
        vars(call)["arrays"] = arrays  # The struct points into them.
        return call

    def type_of(self, dtype: str) -> int:
        return int(getattr(self.lib, f"TYPE_{dtype.upper()}"))

    def pointer(self, array: Array) -> Any:
        return self._ffi.cast("void *", address(array))

    def _to_c(self, value: Any, arrays: list[object]) -> Any:
        if isinstance(value, Structs):
            arrays.append(self._ffi.new(f"{value.name}[]", self._to_c(value.items, arrays)))
            return arrays[-1]
        if isinstance(value, dict):
            return {name: self._to_c(each, arrays) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._to_c(each, arrays) for each in value]
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return self.pointer(value)
        return self._ffi.NULL if value is None else value


kernels_for = cache(Kernels)


def kernels_at_most(isa: str, lanes: int, element_bytes: int = FLOAT_BYTES) -> Kernels:
    """The kernels for data that is `lanes` wide: AVX2 if half of an AVX-512 vector would idle.

    But AVX2 has no masks for narrow types, so it gets those only as a whole vector of halves.
    """
    half = kernels_for(isa).lanes // 2
    fits = lanes <= half if element_bytes == FLOAT_BYTES else (lanes, element_bytes) == (half, 2)
    return kernels_for("avx2" if isa == "avx512" and fits else isa)


def l2_floats() -> int:
    """How many floats one core's L2 cache holds."""
    return min(cache_bytes(2, 512 << 10), 2 << 20) // FLOAT_BYTES


def outgrows_caches(nbytes: int) -> bool:
    """Whether so many bytes, moved once in each call, start to come from memory.

    From there on, outputs are written past the caches. On an idle machine that pays only later, but
    where others share the cache, ordinary stores take up to twice as long.
    """
    return nbytes > min(last_cache_bytes(), _LARGEST_OWN_CACHE) * 3 // 4


def scratch(context: Context, nbytes: int) -> Array:
    """Scratch memory. Its size is rounded up to whole cache lines, which also aligns it."""
    return context.scratch(round_up(nbytes, CACHE_LINE_FLOATS * FLOAT_BYTES))


def per_thread(context: Context, threads: int, floats: int) -> Fields:
    """The PerThread struct, with scratch memory of so many floats for each thread."""
    step = round_up(floats, CACHE_LINE_FLOATS) + _GAP_FLOATS
    return {"data": scratch(context, threads * step * FLOAT_BYTES), "step": step}


def threads_for(work: int, min_work: int, threads: int) -> int:
    """Use all threads or one, because OpenMP is slow to change the size of its team."""
    return threads if work >= 2 * min_work else 1


def task_size(count: int, threads: int, smallest: int = _MIN_FLAT_TASK) -> int:
    """How many of the floats in a flat buffer one task takes."""
    share = ceil_div(count, threads * _FLAT_TASKS_PER_THREAD)
    return round_up(min(max(share, smallest), _MAX_FLAT_TASK), 1024)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def balanced_size(count: int, largest: int) -> int:
    """A chunk size that splits `count` into as few chunks as `largest` does, but evenly."""
    return ceil_div(count, ceil_div(count, max(1, largest))) if count else 1


def even_share(count: int, largest: int, threads: int) -> int:
    """The same, but if there are several chunks, each thread gets equally many."""
    chunks = ceil_div(count, max(1, largest))
    return ceil_div(count, round_up(chunks, threads)) if chunks > 1 else max(1, count)
