"""Plans reorder.c: copies between layouts and types."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from benchpy.backends.native.common.kernels import (
    FLOAT_BYTES,
    Call,
    ceil_div,
    kernels_at_most,
    kernels_for,
    outgrows_caches,
    scratch,
)
from benchpy.backends.native.common.pieces import IN, OUT, SHORT_SIDE, sides
from benchpy.backends.protocol import Context, PackedTensor, Tensor
from benchpy.tensors.dtypes import DATA_TYPES, SUPPORTED_TYPES, Array, exact_type, is_packed
from benchpy.tensors.layout import DimBlock, Layout
from benchpy.tensors.nests import Loop, Nest, coalesced, nests, share_loops

# In the order of movement/api.h, where they follow the input and the output.
_OPERANDS = ("src_scales", "src_zero_points", "dst_scales", "dst_zero_points")
_TYPE_NAMES = {DATA_TYPES[name].numpy_name: f"TYPE_{name.upper()}" for name in SUPPORTED_TYPES}

_TASK_ELEMENTS = 1 << 15


class Arithmetic(NamedTuple):
    """What a copy computes on the way.

    `operands` are scales and zero points, which broadcast against the data or have its shape. With
    `sum`, the target's old values are added, with this scale and zero point.
    """

    operands: Mapping[str, Array | Tensor] = {}
    sum: tuple[float, int] | None = None
    rounds_down: bool = False


PLAIN, ADDING = Arithmetic(), Arithmetic(sum=(1, 0))


def scratch_tensor(layout: Layout, context: Context, dtype: str | np.dtype = "float32") -> Tensor:
    data = scratch(context, layout.size * np.dtype(dtype).itemsize).view(dtype)
    if layout.zeroes_gaps:
        data.fill(0)
    return Tensor(layout, data[: layout.size])


def scratch_like(layout: Layout, context: Context, dtype: str, packs: bool = False) -> Tensor:
    """The same for one of benchpy's types. Unless it `packs`, a 4-bit value gets a byte."""
    if not (packs and is_packed(dtype)):
        return scratch_tensor(layout, context, exact_type(dtype))
    nbytes = DATA_TYPES[dtype].nbytes(layout.size)
    return PackedTensor.of(layout, scratch(context, nbytes)[:nbytes], dtype)


def repeated(values: Array, shape: tuple[int, ...], block: tuple[int, ...] = ()) -> Tensor:
    """Contiguous values as a tensor of this shape, in which each stands for a block of elements.

    Along an axis that has one value, that stands for all.
    """
    levels = []
    for size, count, stride, unit in zip(
        shape, values.shape, values.strides, block or [1] * len(shape), strict=True
    ):
        outer = DimBlock(count, unit, stride // values.itemsize)
        if count == 1:
            outer, unit = DimBlock(size, 1, 0), 1
        levels.append((outer, DimBlock(unit, 1, 0)) if unit > 1 else (outer,))
    return Tensor(Layout(shape, tuple(levels)), values.reshape(-1))


def view_tensor(view: Array) -> Tensor:
    """Wrap a strided numpy view, so that a copy can read or write it in place."""
    return Tensor(
        Layout.blocked(view.shape, [each // view.itemsize for each in view.strides]), view
    )


def copy(
    source: Tensor, target: Tensor, context: Context, arithmetic: Arithmetic = PLAIN
) -> list[Call]:
    """The calls that copy every element and fill the target's padding with zeros."""
    shape = source.layout.shape
    if isinstance(source, PackedTensor):
        plain, unpack, _ = _unpacked(source, context)
        return [unpack, *copy(plain, target, context, arithmetic)]
    if isinstance(target, PackedTensor):
        plain, unpack, pack = _unpacked(target, context)
        keeps_some = arithmetic.sum or target.layout.size > prod(target.layout.padded_shape)
        return [*([unpack] if keeps_some else []), *copy(source, plain, context, arithmetic), pack]
    grouped = [each.layout for each in arithmetic.operands.values() if isinstance(each, Tensor)]
    if grouped and not share_loops(source.layout, target.layout, *grouped):
        return _in_stages(source, target, context, arithmetic)
    if not share_loops(source.layout, target.layout):
        plain = scratch_tensor(Layout.from_tag("abx", shape), context, source.data.dtype)
        return copy(source, plain, context) + copy(plain, target, context, arithmetic)
    operands = [arithmetic.operands.get(name) for name in _OPERANDS]
    tensors = [source, target, *(_broadcast(each, shape) for each in operands)]
    whole = list(nests([range(n) for n in shape], [each.layout for each in tensors if each]))
    if arithmetic == PLAIN and _converts_first(source, target, whole):
        converted = scratch_tensor(source.layout, context, target.data.dtype)
        return copy(source, converted, context) + copy(converted, target, context)
    if arithmetic == PLAIN and whole and (padding := _channel_padding(source, target)):
        *full, partial = whole
        calls = [_bind(nest, tensors, context, PLAIN) for nest in full]
        return [*calls, _bind(partial, tensors, context, PLAIN, padding)]
    calls = [_bind(nest, tensors, context, arithmetic) for nest in whole]
    return calls + clear_padding(target, context)


def _channel_padding(source: Tensor, target: Tensor) -> int:
    """The padding of the target's last block of channels, if one nest copies that block."""
    shape, block = target.layout.shape, len(target.layout.shape) > 1 and target.layout.channel_block
    if not 0 < block <= SHORT_SIDE or (
        source.layout.is_blocked and source.layout.channel_block != block
    ):
        return 0
    return -shape[1] % block


def _converts_first(source: Tensor, target: Tensor, whole: list[Nest]) -> bool:
    """Whether the copy would convert lines of one dword. Two vectorised passes are faster."""
    if source.data.dtype == target.data.dtype or source.data.ndim > 1 or not whole:
        return False
    loops = coalesced(sorted(whole[0].loops, key=lambda loop: loop.steps[OUT]))
    count = FLOAT_BYTES // target.data.itemsize
    is_dense = source.layout.size == prod(source.layout.shape)
    return is_dense and len(loops) > 1 and count > 1 and loops[0] == Loop(count, (1, 1))


def _unpacked(tensor: PackedTensor, context: Context) -> tuple[Tensor, Call, Call]:
    """A tensor with a byte for each value, and the calls that unpack into it and pack from it."""
    data = scratch(context, 2 * tensor.data.size)
    fields = {"threads": context.threads, "count": tensor.data.size, "packed": tensor.data}
    unpack, pack = (
        kernels_for(context.isa).bind("nibbles_run", fields | {"unpacked": data, "packs": packs})
        for packs in (False, True)
    )
    return Tensor(tensor.layout, data.view(exact_type(tensor.dtype))), unpack, pack


def _in_stages(
    source: Tensor, target: Tensor, context: Context, arithmetic: Arithmetic
) -> list[Call]:
    """For groups of src whose sizes fit neither each other's nor the layouts' blocks."""
    plain = scratch_tensor(Layout.from_tag("abx", source.layout.shape), context)
    calls = copy(source, plain, context)
    for name in ("src_zero_points", "src_scales"):
        if name in arithmetic.operands:
            calls += copy(plain, plain, context, Arithmetic({name: arithmetic.operands[name]}))
    return calls + copy(plain, target, context)


def clear_padding(target: Tensor, context: Context) -> list[Call]:
    whole = [range(length) for length in target.layout.shape]
    padded = [range(length) for length in target.layout.padded_shape]
    return [
        _bind(nest, [None, target, *[None] * len(_OPERANDS)], context, PLAIN)
        for dim, length in enumerate(target.layout.shape)
        for nest in nests([*whole[:dim], padded[dim][length:], *padded[dim + 1 :]], [target.layout])
    ]


def _broadcast(operand: Array | Tensor | None, shape: tuple[int, ...]) -> Tensor | None:
    if operand is None or isinstance(operand, Tensor):
        return operand
    return view_tensor(np.broadcast_to(operand, shape))


def _bind(
    nest: Nest,
    tensors: Sequence[Tensor | None],
    context: Context,
    arithmetic: Arithmetic,
    padding: int = 0,
) -> Call:
    """With `padding`, a line is the channels of a partial block, and so many zeros follow it."""

    def with_absent(values: tuple[int, ...]) -> tuple[int, ...]:
        given = iter(values)
        return tuple(next(given) if each else 0 for each in tensors)

    loops = [Loop(trip_count, with_absent(steps)) for trip_count, steps in nest.loops]
    free = coalesced(sorted(loops, key=lambda loop: loop.steps[OUT]))
    if padding and not (free and free[0].steps[OUT] == 1):
        free.insert(0, Loop(1, with_absent((1, 1))))
    starts = with_absent(nest.starts)
    per_dword = 1 if padding else _per_dword(free, tensors, arithmetic)
    if per_dword > 1:
        free = [Loop(free[0].trip_count // per_dword, free[0].steps)] + [
            Loop(count, tuple(each // per_dword for each in steps)) for count, steps in free[1:]
        ]
        free = coalesced([each for each in free if each.trip_count > 1])
    source, target = tensors[IN] or tensors[OUT], tensors[OUT]
    assert source and target
    along, across, transposes = sides(free, per_dword * source.data.itemsize)
    free.sort(key=lambda loop: min(loop.steps[IN] or loop.steps[OUT], loop.steps[OUT]))
    length, size = along.size + padding, per_dword * min(source.data.itemsize, target.data.itemsize)
    kernels = kernels_at_most(context.isa, min(length, across.size) if transposes else length, size)
    types = [_TYPE_NAMES[each.data.dtype.name] for each in (source, target)]
    if per_dword > 1 or (
        types == ["TYPE_S32"] * 2 and not arithmetic.operands and not arithmetic.sum
    ):
        types = ["TYPE_F32"] * 2  # Copy the bits: a conversion to f32 would keep only 24.
    elements = prod(loop.trip_count for loop in loops)
    fields = {
        "threads": context.threads,
        "streams": outgrows_caches(elements * (source.data.itemsize + target.data.itemsize)),
        "in_type": getattr(kernels.lib, types[0]),
        "out_type": getattr(kernels.lib, types[1]),
        "along": along.fields(),
        "across": across.fields(),
        "loop_count": len(free),
        "loops": np.array([(trip_count, *steps) for trip_count, steps in free], np.int64),
        "task_pieces": ceil_div(_TASK_ELEMENTS, length * across.size),
        "padding": padding,
        "across_first": transposes,
        "data": [
            each and _from_element(each.data, start)
            for each, start in zip(tensors, starts, strict=True)
        ],
        "adds_dst": bool(arithmetic.sum),
        "rounds_down": arithmetic.rounds_down,
        "sum_scale": (arithmetic.sum or (0, 0))[0],
        "sum_zero_point": (arithmetic.sum or (0, 0))[1],
    }
    return kernels.bind("reorder_run", fields)


def _per_dword(loops: list[Loop], tensors: Sequence[Tensor | None], arithmetic: Arithmetic) -> int:
    """How many elements can be moved together as 32 bits, with no conversion; otherwise 1."""
    source, target = tensors[IN], tensors[OUT]
    if not (source and target and loops) or source.data.dtype != target.data.dtype:
        return 1
    count, (first, *others) = FLOAT_BYTES // source.data.itemsize, loops
    sizes = first.trip_count, *(step for each in others for step in each.steps)
    is_plain = first.steps[:2] == (1, 1) and not arithmetic.operands and not arithmetic.sum
    return count if is_plain and not any(each % count for each in sizes) else 1


def _from_element(data: Array, start: int) -> Array:
    """An array that starts `start` elements after the first of `data`, whatever its strides."""
    if data.ndim == 1 and data.strides == (data.itemsize,):
        return data[start:]
    return np.lib.stride_tricks.as_strided(data, (start + 1,), (data.itemsize,))[start:]
