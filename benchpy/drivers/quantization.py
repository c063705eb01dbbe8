"""Scales and zero points as tensors, shaped to broadcast against the data."""

from typing import NamedTuple

import numpy as np

from benchpy.syntax.attributes import Attributes, Entry
from benchpy.tensors import fills
from benchpy.tensors.dtypes import Array
from benchpy.tensors.spec import Role, TensorSpec

_MASKS = {"common": 0, "host_scalar": 0, "per_oc": 2, "per_ocic": 3, "per_dim_01": 3}
_MASKS |= {"per_tensor": -1} | {f"per_dim_{dim}": 1 << dim for dim in range(4)}


class Operand(NamedTuple):
    spec: TensorSpec
    # A bit for each dimension along which the values vary.
    mask: int
    # The one value that the user gave; None where the harness picks.
    value: float | None
    groups: str

    def fill(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        is_scale = self.spec.dtype == "f32"
        if self.value is not None:
            return np.full(shape, self.value, np.float32 if is_scale else np.int32)
        return np.abs(fills.dense(rng, shape)) if is_scale else rng.integers(-8, 9, shape, np.int32)


def operands(attributes: Attributes, dims: tuple[int, ...]) -> dict[str, Operand]:
    """By name: src_scales, dst_zero_points and so on."""
    kinds = {"scales": attributes.scales, "zero_points": attributes.zero_points}
    return {
        f"{entry.kind}_{kind}": _operand(entry, dims)
        for kind, entries in kinds.items()
        for entry in entries
    }


def _operand(entry: Entry, dims: tuple[int, ...]) -> Operand:
    policy, first, second = entry.fields
    mask = int(policy) if policy.isdigit() else _MASKS[policy]
    value, dtype, groups = (None, first, second) if mask else (first, second, "")
    shape = tuple(size if mask >> dim & 1 else 1 for dim, size in enumerate(dims))
    return Operand(TensorSpec(Role.INPUT, shape, dtype), mask % (1 << len(dims)), value, groups)
