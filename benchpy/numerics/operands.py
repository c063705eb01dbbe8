"""The tensors that attributes add: scales, zero points and the operands of post-ops.

Each is shaped to broadcast against the tensor that it belongs to. With groups, one value stands for
a block of that tensor's last two dimensions.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from benchpy.grammar.attributes import BINARY_ALGORITHMS, DYNAMIC_POLICIES, Attributes, Entry
from benchpy.tensors import fills, tags
from benchpy.tensors.dtypes import Array, is_integer, is_packed, is_signed
from benchpy.tensors.spec import Kind, Role, TensorSpec

# Masks: a bit for each dimension along which the values vary.
COMMON, PER_CHANNEL, ANY_MASK = 0, 2, -1
_MASKS = {"common": COMMON, "host_scalar": COMMON, "per_ocic": 3, "per_dim_01": 3}
_MASKS |= dict.fromkeys(("per_tensor", *DYNAMIC_POLICIES), ANY_MASK)
_MASKS |= {f"per_dim_{dim}": 1 << dim for dim in range(4)}
_MATRIX_MASKS = {"per_oc": 2, "per_ocic": 3}


class Quantizable(NamedTuple):
    """A tensor that takes scales, and perhaps zero points.

    A single value for the whole tensor is always allowed. Each mask is the one other choice.
    """

    tensor: str
    scales_mask: int = COMMON
    zero_points_mask: int | None = None
    # For a matrix, per_oc and per_ocic count from the last dimension, and there may be groups.
    is_matrix: bool = False


class Operand(NamedTuple):
    spec: TensorSpec
    mask: int
    # scales, zero_points, or the post-op's algorithm.
    kind: str
    # The single value that the user gave, or None if the values are random.
    value: float | None = None
    groups: str = ""
    # For scales and zero points: benchdnn's name of their tensor, and the mask that it allows.
    argument: str = ""
    allowed_mask: int = ANY_MASK
    # If the driver takes groups: how many indices share a value along each dimension.
    block: tuple[int, ...] = ()

    def spread(self, values: Array) -> Array:
        """Repeat each group's value, so that they broadcast against their tensor."""
        for axis, size in enumerate(self.block):
            values = values.repeat(size, axis) if size > 1 and values.shape[axis] > 1 else values
        return values

    def fill(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        is_whole = is_integer(self.spec.dtype)
        if self.value is not None:
            return np.full(shape, self.value, np.int32 if is_whole else np.float32)
        if self.kind == "zero_points":
            if is_packed(self.spec.dtype) and is_whole:
                return fills.every_value(self.spec.dtype)(rng, shape)
            return rng.integers(-8 if is_signed(self.spec.dtype) else 0, 9, shape, np.int32)
        if self.kind == "condition":
            return rng.choice(np.array([0, 0, 1, 2], np.int8), shape)
        if self.kind == "scales":
            return np.abs(fills.dense(rng, shape))
        if is_whole and self.kind in ("mul", "div"):  # Larger ones would push dst out of its range.
            return fills.whole(3, signed=is_signed(self.spec.dtype))(rng, shape)
        return fills.dense(rng, shape)


def quantization_entries(attributes: Attributes) -> dict[str, tuple[str, Entry]]:
    """Each entry with its kind, by the name of its tensor: src_scales, dst_zero_points, ..."""
    kinds = {"scales": attributes.scales, "zero_points": attributes.zero_points}
    return {f"{e.kind}_{kind}": (kind, e) for kind, entries in kinds.items() for e in entries}


def of_quantization(
    attributes: Attributes, taken: Mapping[str, Quantizable], specs: Mapping[str, TensorSpec]
) -> dict[str, Operand]:
    """Return the scales and zero points that the user gave and the driver takes."""
    found = {}
    for name, (kind, entry) in quantization_entries(attributes).items():
        if not (target := taken.get(entry.kind)):
            continue
        allowed = target.scales_mask if kind == "scales" else target.zero_points_mask
        if allowed is None:
            continue
        (policy, first, second), dims = entry.fields, specs[target.tensor].shape
        # The policy per_oc stands for the mask that the driver allows, if that is a single one.
        mask = _mask(policy, PER_CHANNEL if allowed in (COMMON, ANY_MASK) else allowed)
        if target.is_matrix and policy in _MATRIX_MASKS:
            mask = _MATRIX_MASKS[policy] << len(dims) - 2
        value, dtype, groups = (None, first, second) if mask else (first, second, "")
        shape, block = _shape(mask, dims), _block(groups, len(dims)) if target.is_matrix else ()
        if block:
            shape = tuple(-(-size // max(1, each)) for size, each in zip(shape, block, strict=True))
        spec = TensorSpec(
            Role.INPUT, shape, dtype, kind=Kind[kind.upper()], belongs_to=target.tensor
        )
        mask %= 1 << len(dims)
        found[name] = Operand(spec, mask, kind, value, groups, entry.kind, allowed, block)
    return found


def of_post_ops(
    attributes: Attributes, dims: tuple[int, ...], channel_axis: int
) -> dict[str, Operand]:
    found, per_oc = {}, 1 << (channel_axis if channel_axis >= 0 else len(dims) + channel_axis)
    for number, (kind, fields, _) in enumerate(attributes.post_ops):
        if kind in ("prelu", "select", *BINARY_ALGORITHMS):
            dtype, policy, tag = ("f32", *fields, tags.ANY) if kind == "prelu" else fields[:3]
            mask = _mask(policy, per_oc)
            strides = fields[3] if kind in BINARY_ALGORITHMS and fields[3:] else ()
            spec = TensorSpec(Role.INPUT, _shape(mask, dims), dtype, tag, strides)
            found[post_op_name(number)] = Operand(spec, mask % (1 << len(dims)), kind)
        if kind == "select":
            spec = TensorSpec(Role.INPUT, dims, "s8", tags.ANY)
            found[condition_name(number)] = Operand(spec, (1 << len(dims)) - 1, "condition")
    return found


def post_op_name(number: int) -> str:
    return f"post_op_{number}"


def condition_name(number: int) -> str:
    return f"{post_op_name(number)}_condition"


def _block(groups: str, rank: int) -> tuple[int, ...]:
    sizes = [int(each[:18]) for each in groups.split("x")] if groups else []
    return (*[1] * rank, *sizes)[-rank:]


def _mask(policy: str, per_oc: int) -> int:
    return int(policy) if policy.isdigit() else _MASKS.get(policy, per_oc)


def _shape(mask: int, dims: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size if mask >> dim & 1 else 1 for dim, size in enumerate(dims))
