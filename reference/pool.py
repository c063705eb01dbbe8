"""Pooling. Windows are placed as in convolution, and taps outside the input are ignored.

A window is a box, so it is reduced along one axis at a time. Along an axis, Python loops over the
taps or over the windows, whichever are fewer.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod

import numpy as np

from .window import Array, Axis, Float64Array, kernel_shape, output_shape

_LOWEST_F32 = float(np.finfo(np.float32).min)
_NOWHERE = -1


def max_forward(src: Array, axes: Sequence[Axis], empty: float = _LOWEST_F32) -> Float64Array:
    """The largest tap, NaN if a tap is NaN, and `empty` for a window wholly in padding."""
    dst = _reduced(src, axes, np.maximum, -np.inf)
    dst[..., tap_counts(axes) == 0] = empty
    return dst


def max_backward(src: Array, diff_dst: Array, axes: Sequence[Axis]) -> Float64Array:
    """Each gradient goes to the first maximum of its window. NaN counts as the maximum."""
    values, places = src, np.arange(src.size).reshape(src.shape)
    # The first maximum of a window is the first maximum of the first row that has one.
    for dim, axis in reversed(list(enumerate(axes, 2))):
        values, places = _first_maxima(values, places, dim, axis)
    is_inside = np.broadcast_to(tap_counts(axes) > 0, places.shape)
    diff_src = np.bincount(places[is_inside], diff_dst[is_inside], src.size)
    return diff_src.astype(np.float64, copy=False).reshape(src.shape)


def average_forward(src: Array, axes: Sequence[Axis], count_padding: bool) -> Float64Array:
    return _reduced(src, axes, np.add, 0) / divisors(axes, count_padding)


def average_backward(diff_dst: Array, axes: Sequence[Axis], count_padding: bool) -> Float64Array:
    shares = diff_dst / divisors(axes, count_padding)
    for dim, axis in reversed(list(enumerate(axes, 2))):
        sums = np.zeros(_resized(shares, dim, axis.input))
        for outputs, inputs in _steps(dim, axis):
            sums[inputs] += shares[outputs]
        shares = sums
    return shares


def tap_counts(axes: Sequence[Axis]) -> Float64Array:
    """How many taps of each window fall inside the input."""
    return reduce(np.multiply.outer, (axis.tap_counts() for axis in axes), np.ones(()))


def divisors(axes: Sequence[Axis], count_padding: bool) -> Float64Array:
    if count_padding:
        return np.full(output_shape(axes), float(prod(kernel_shape(axes))))
    return tap_counts(axes)


def _reduced(values: Array, axes: Sequence[Axis], combine: np.ufunc, start: float) -> Float64Array:
    for dim, axis in enumerate(axes, 2):
        result = np.full(_resized(values, dim, axis.output), start, np.float64)
        for outputs, inputs in _steps(dim, axis):
            taps = values[inputs]
            if _goes_by_window(axis):
                taps = combine.reduce(taps, dim, np.float64, keepdims=True)
            combine(result[outputs], taps, out=result[outputs])
        values = result
    return values


def _first_maxima(values: Array, places: Array, dim: int, axis: Axis) -> tuple[Array, Array]:
    """Return each window's first maximum along one axis, and its entry in `places`."""
    shape = _resized(values, dim, axis.output)
    best, best_places = np.zeros(shape, values.dtype), np.full(shape, _NOWHERE)
    for outputs, inputs in _steps(dim, axis):
        taps, tap_places = values[inputs], places[inputs]
        if _goes_by_window(axis):
            first = taps.argmax(dim, keepdims=True)
            taps, tap_places = (np.take_along_axis(each, first, dim) for each in (taps, tap_places))
        wins = ~(taps <= best[outputs]) & ~np.isnan(best[outputs])
        wins |= best_places[outputs] == _NOWHERE
        best[outputs] = np.where(wins, taps, best[outputs])
        best_places[outputs] = np.where(wins, tap_places, best_places[outputs])
    return best, best_places


def _goes_by_window(axis: Axis) -> bool:
    return axis.output < axis.kernel


def _steps(dim: int, axis: Axis) -> Iterator[tuple[tuple[slice, ...], ...]]:
    """Yield the regions of some outputs and of their inputs: one window, or one tap of each."""
    if _goes_by_window(axis):
        pairs = ((range(each, each + 1), axis.window(each)) for each in range(axis.output))
    else:
        pairs = (axis.reach(tap) for tap in range(axis.kernel))
    before = (slice(None),) * dim
    for pair in pairs:
        if all(pair):
            yield tuple((*before, slice(each.start, each.stop, each.step)) for each in pair)


def _resized(values: Array, dim: int, size: int) -> tuple[int, ...]:
    return (*values.shape[:dim], size, *values.shape[dim + 1 :])
