"""The data types that `--cfg` gives a recurrent network's tensors, and int8 quantization."""

import re
from typing import NamedTuple

import numpy as np

from benchpy.tensors.dtypes import Array, numpy_type

CONFIGURATIONS = (
    *("f32", "bf16", "f16", "bf16f32", "f16f32"),
    *(
        form.replace("q", integer)
        for integer in ("u8", "s8")
        for form in ("qqqq", "qqqf32", "f32qf32q", "f32qf32f32")
    ),
)
_NAMED_BY_INT8 = ("src_iter", "src_layer", "dst_iter", "dst_layer")
_INT8_WEIGHTS = ("weights_layer", "weights_iter", "weights_projection")


class Quantization(NamedTuple):
    """A state h is stored as round(scale * h + shift), with benchdnn's scale and shift."""

    dtype: str
    scale: float
    shift: float

    @property
    def limits(self) -> tuple[int, int]:
        limits = np.iinfo(numpy_type(self.dtype))
        return limits.min, limits.max

    def levels(self, values: Array, shifts: int = 1) -> Array:
        found: Array = np.rint(self.scale * values + shifts * self.shift).clip(*self.limits)
        return found

    def values(self, levels: Array, shifts: int = 1) -> Array:
        return (levels - shifts * self.shift) / self.scale


def quantization_of(cfg: str) -> Quantization | None:
    if "u8" in cfg:
        return Quantization("u8", 63.5, 28)
    return Quantization("s8", 32, 0) if "s8" in cfg else None


def type_of(cfg: str, name: str) -> str:
    """Return a forward tensor's type. As in oneDNN, peepholes and all gradients are f32."""
    types = re.findall("b?f16|f32|[us]8", cfg)
    if name == "weights_peephole":
        return "f32"
    if quantization_of(cfg):
        named = dict(zip(_NAMED_BY_INT8, types, strict=True))
        return "s8" if name in _INT8_WEIGHTS else named.get(name, "f32")
    return str(types[-1] if name in ("bias", "src_iter_c", "dst_iter_c") else types[0])
