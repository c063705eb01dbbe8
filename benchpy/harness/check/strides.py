"""The layouts on which a kernel is checked if it declares that it takes any strides."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from benchpy.devices.device import Placement
from benchpy.tensors.dtypes import is_packed
from benchpy.tensors.spec import TensorSpec

# It is odd, so that rows lose their alignment too.
_PADDING = 5
# Each far row costs a page of real memory.
_MOST_FAR_ROWS = 1 << 15


class Variant(NamedTuple):
    # What a failure's reason says.
    reason: str
    # For some inputs, in elements.
    strides: Mapping[str, tuple[int, ...]]
    placement: Placement = Placement.FLUSH_END


def variants(specs: Mapping[str, TensorSpec], is_on_cpu: bool) -> Iterator[Variant]:
    """They change the inputs that have rows. Only the host can reserve addresses without memory."""
    shared = {each.overwrites for each in specs.values()}
    shapes = {
        name: spec.shape
        for name, spec in specs.items()
        if spec.role.is_filled and len(spec.shape) > 1 and all(spec.shape)
        if name not in shared and not is_packed(spec.dtype)
    }
    yield Variant("wrong on padded rows", {n: _strides(x, _PADDING) for n, x in shapes.items()})
    swapped = {name: _strides(shape[::-1])[::-1] for name, shape in shapes.items()}
    yield Variant("wrong on transposed inputs", swapped)
    far = {n: _far_strides(x) for n, x in shapes.items() if not specs[n].role.is_written}
    if is_on_cpu and any(far.values()):
        reason = "wrong on rows whose offsets need more than 32 bits"
        yield Variant(reason, {name: each for name, each in far.items() if each}, Placement.SPARSE)


def _strides(shape: Sequence[int], padding: int = 0) -> tuple[int, ...]:
    strides = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * size + padding)
    return tuple(strides)


def _far_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Spread one axis over 2^32 elements. Empty if no axis suits.

    With three rows or more the stride itself fits 31 bits. Triton would pass a larger one as 64
    bits, which hides the fault.
    """
    axes = [axis for axis, size in enumerate(shape[:-1]) if 1 < size <= _MOST_FAR_ROWS]
    if not axes:
        return ()
    axis = next((each for each in axes if shape[each] > 2), axes[0])
    rows, dense = shape[axis], _strides([1, *shape[:axis], *shape[axis + 1 :]])
    far = min(2**32 // (rows - 1) + _PADDING, 2**31 - _PADDING if rows > 2 else 2**33)
    return (*dense[1 : axis + 1], max(far, dense[0]), *dense[axis + 1 :])
