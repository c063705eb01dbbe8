"""One instruction set's kernels, and calls to them with their arguments bound."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchpy.backends.protocol import Context
from benchpy.kernels import isa as instruction_sets
from benchpy.tensors.dtypes import Array
from benchpy.tensors.memory import address

Call = Callable[[], object]
# The fields of a C struct: numbers, arrays for pointers, and lists or dicts for inner structs.
Fields = dict[str, Any]

FLOAT_BYTES = 4
CACHE_LINE_FLOATS = 16


class Kernels:
    def __init__(self, isa: str) -> None:
        module = instruction_sets.load(isa)
        self.isa = isa
        self.lib, self._ffi = module.lib, module.ffi
        self.lanes: int = self.lib.vector_lanes
        self.tile_rows: int = self.lib.tile_rows
        self.tile_vectors: int = self.lib.tile_vectors

    def bind(self, function: str, fields: Fields) -> Call:
        """Bind a kernel to the one struct that it takes."""
        kernel, arrays = getattr(self.lib, function), list[Array]()
        struct = self._ffi.new(self._ffi.typeof(kernel).args[0], self._to_c(fields, arrays))
        call = partial(kernel, struct)
        vars(call)["arrays"] = arrays  # The struct points into them.
        return call

    def pointer(self, array: Array) -> Any:
        return self._ffi.cast("void *", address(array))

    def _to_c(self, value: Any, arrays: list[Array]) -> Any:
        if isinstance(value, dict):
            return {name: self._to_c(each, arrays) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._to_c(each, arrays) for each in value]
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return self.pointer(value)
        return self._ffi.NULL if value is None else value


kernels_for = cache(Kernels)


def kernels_at_most(isa: str, lanes: int) -> Kernels:
    """For data only `lanes` wide, where half of each of the widest vectors would idle."""
    is_too_wide = isa == "avx512" and 2 * lanes <= kernels_for(isa).lanes
    return kernels_for("avx2" if is_too_wide else isa)


@cache
def _cache_bytes(level: int, usual: int) -> int:
    size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{level}/size")
    return int(size.read_text().strip().removesuffix("K")) << 10 if size.exists() else usual


def l2_floats() -> int:
    """How many floats one core's L2 cache holds."""
    return min(_cache_bytes(2, 512 << 10), 2 << 20) // FLOAT_BYTES


def outgrows_caches(nbytes: int) -> bool:
    """Whether an output would be gone from the cache before anyone read it. Of a last level
    beyond 32 MiB, a few cores seldom keep more."""
    return nbytes > min(_cache_bytes(3, 8 << 20), 32 << 20) * 3 // 4


def scratch(context: Context, nbytes: int) -> Array:
    """Whole cache lines, and so aligned to them."""
    return context.scratch(round_up(nbytes, CACHE_LINE_FLOATS * FLOAT_BYTES))


def threads_for(work: int, least: int, threads: int) -> int:
    """All threads or one: OpenMP is slow to change the size of its team."""
    return threads if work >= 2 * least else 1


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def even_piece(count: int, largest: int) -> int:
    """The size that cuts `count` into as few pieces as `largest` does, but near-equal ones."""
    return ceil_div(count, ceil_div(count, max(1, largest))) if count else 1
