"""One instruction set's kernels, and calls to them with their arguments bound."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchpy.kernels import isa as instruction_sets
from benchpy.tensors.dtypes import Array

Call = Callable[[], object]
# The fields of a C struct: numbers, arrays for pointers, and lists or dicts for inner structs.
Fields = dict[str, Any]

FLOAT_BYTES = 4
_USUAL_L2_BYTES = 512 << 10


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
        return self._ffi.cast("void *", self._ffi.from_buffer(array))

    def _to_c(self, value: Any, arrays: list[Array]) -> Any:
        if isinstance(value, dict):
            return {name: self._to_c(each, arrays) for name, each in value.items()}
        if isinstance(value, list):
            return [self._to_c(each, arrays) for each in value]
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return self.pointer(value)
        return self._ffi.NULL if value is None else value


kernels_for = cache(Kernels)


@cache
def l2_floats() -> int:
    """How many floats one core's L2 cache holds."""
    size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")
    nbytes = int(size.read_text().strip().removesuffix("K")) << 10 if size.exists() else 0
    return min(nbytes or _USUAL_L2_BYTES, 2 << 20) // FLOAT_BYTES


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def even_piece(count: int, largest: int) -> int:
    """The size that cuts `count` into as few pieces as `largest` does, but near-equal ones."""
    return ceil_div(count, ceil_div(count, max(1, largest))) if count else 1
