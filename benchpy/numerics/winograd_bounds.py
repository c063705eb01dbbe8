"""The error allowed in a convolution that may use Winograd's algorithm.

An output is the sum over points p of A[p] * M[p]. Each M[p] is a sum of C products of a
transformed input, B[p] . x, and a transformed filter, G[p] . w. A rounding moves a value by a share
with variance u^2 / 3 at most, and roundings are independent. A product has about n of them from
the three transforms, and the k-th partial sum of the chain is sqrt(k) products large. So

    variance = u^2 / 3 * gain * |w|^2 * x^2 * (n + C / 2),

where |w| is the norm of the output's whole filter, x the root mean square of the input, and the
gain is the product over the axes of sum(A[p]^2 |G[p]|^2 |B[p]|^2) / taps. Terms with a common sign
make partial sums grow like k instead, which adds (n + C / 3) times the square of that drift.

No term depends on where an output lies, because a tile spreads its errors over all its outputs.
"""

from collections.abc import Sequence
from math import gcd, prod

import numpy as np

from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF
from benchpy.reference.conv import backward_bias
from benchpy.reference.window import Axis
from benchpy.tensors.dtypes import Array

# Per axis, of the worst tiling in common use: F(6,3) on 0, +-1/2, +-1, +-2 has 46.3. F(4,3) has
# 31.4 on 0, +-1, +-2, and 7.1 on 0, +-1/sqrt2, +-sqrt2. tests/test_winograd.py works them out.
GAIN = 48
# Three along each of two axes, in each of the three transforms, and the product's own.
_ROUNDINGS = 19
# An error grows with its own partial sums, so its tails are heavier than normal ones. Over a
# million outputs, F(6,3) on both axes was measured to reach 5.5 deviations.
_DEVIATIONS = 6
# Of an input. A denormal errs as much as a value of this square does.
_LEAST_SQUARE = (SMALLEST_NORMAL / UNIT_ROUNDOFF) ** 2


def sharing_axes(axes: Sequence[Axis]) -> int:
    """On how many axes windows share inputs, which is what the algorithm saves work on."""
    return sum(axis.kernel > _phases(axis) for axis in axes)


def for_data(data: Array, filters: Array, axes: Sequence[Axis], narrowing: float) -> Array:
    """For each out channel of `filters`, which are [group, out channel, in channel, kernel..]."""
    # Each phase of a stride lengthens the chain, as does each further run of three taps.
    folds = (_phases(a) * max(1, a.kernel // _phases(a) // 3) for a in axes[-2:])
    chain = filters.shape[2] * prod(folds) * prod(axis.kernel for axis in axes[:-2])
    taps = filters.reshape(*filters.shape[:3], -1)
    norms = np.einsum("goit,goit->go", taps, taps, dtype=np.float64)
    drifts = np.square(taps.sum(axis=2, dtype=np.float64)).sum(axis=-1)
    squares = np.einsum("nc...,nc...->n...", data, data, dtype=np.float64) / data.shape[1]
    wandering, drifting = norms * squares.max(initial=_LEAST_SQUARE), drifts * _mean(data) ** 2
    return _bound(wandering, drifting, chain, axes, narrowing)


def for_weights(
    src: Array, diff_dst: Array, axes: Sequence[Axis], terms: int, narrowing: float
) -> Array:
    """For each out channel. The filter is diff_dst, and the chain runs over its tiles."""
    pixels = len(diff_dst) * prod(diff_dst.shape[2:])
    # Tiles of under three pixels a side have longer chains, but a far lower gain.
    tiles = min(terms, max(len(diff_dst), pixels / 3 ** min(2, sharing_axes(axes)), 1))
    drifts = np.square(backward_bias(diff_dst))
    square = _channel_squares(src).max() / max(1, src.size // src.shape[1]) + _LEAST_SQUARE
    wandering, drifting = _channel_squares(diff_dst) * square, drifts * _mean(src) ** 2
    return _bound(wandering, drifting, tiles, axes, narrowing)


def _bound(
    wandering: Array, drifting: Array, chain: float, axes: Sequence[Axis], narrowing: float
) -> Array:
    # `--attr-fpmath` adds a far coarser rounding of both operands of a product.
    roundings = _ROUNDINGS + 2 * (narrowing / UNIT_ROUNDOFF) ** 2
    variance = (roundings + chain / 2) * wandering + (roundings + chain / 3) * drifting
    gain = GAIN ** min(2, sharing_axes(axes))
    return np.asarray(_DEVIATIONS * UNIT_ROUNDOFF * np.sqrt(gain * variance / 3))


def _phases(axis: Axis) -> int:
    return axis.stride // gcd(axis.stride, axis.dilation + 1)


def _mean(tensor: Array) -> float:
    return float(tensor.sum(dtype=np.float64)) / max(1, tensor.size)


def _channel_squares(tensor: Array) -> Array:
    planes = tensor.reshape(*tensor.shape[:2], prod(tensor.shape[2:]))
    return np.asarray(np.einsum("ncp,ncp->c", planes, planes, dtype=np.float64))
