"""The error allowed in a convolution that may use Winograd's algorithm.

An output is the sum over points p of A[p] * M[p]. Each M[p] is a sum of C products of a
transformed input, B[p] . x, and a transformed filter, G[p] . w. A rounding has a relative error
with variance u^2 / 3 at most, and roundings are independent. A product gets about n roundings from
the three transforms, and the k-th partial sum of M[p] is about as large as sqrt(k) products. So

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
from benchpy.tensors.named_fills import largest

# The gain per axis of the worst tiling in common use: F(6,3) on 0, +-1/2, +-1, +-2 has 46.3. F(4,3)
# has 31.4 on 0, +-1, +-2, and 7.1 on 0, +-1/sqrt2, +-sqrt2. tests/test_winograd.py computes them.
GAIN = 48
# n above: three roundings on each of two axes in each of three transforms, and one in the product.
_ROUNDINGS = 19
# An error scales with its own partial sums, so its tails are heavier than a normal distribution's.
# Over a million outputs, F(6,3) on both axes was measured to reach 5.5 standard deviations.
_DEVIATIONS = 6
# The floor for an input's square. Flushing a denormal errs as much as rounding such a value.
_LEAST_SQUARE = (SMALLEST_NORMAL / UNIT_ROUNDOFF) ** 2


def sharing_axes(axes: Sequence[Axis]) -> int:
    """Count the axes on which windows overlap. Winograd saves work only on those."""
    return sum(axis.kernel > _phases(axis) for axis in axes)


def for_data(data: Array, filters: Array, axes: Sequence[Axis], operand_error: float) -> Array:
    """Return a bound for each out channel. `filters` is [group, out ch., in ch., kernel...]."""
    # Each phase of a stride makes the sum longer, as does each further run of three taps.
    folds = (_phases(a) * max(1, a.kernel // _phases(a) // 3) for a in axes[-2:])
    sum_length = filters.shape[2] * prod(folds) * prod(axis.kernel for axis in axes[:-2])
    taps = filters.reshape(*filters.shape[:3], -1)
    norms = np.einsum("goit,goit->go", taps, taps, dtype=np.float64)
    drifts = np.square(taps.sum(axis=2, dtype=np.float64)).sum(axis=-1)
    squares = np.einsum("nc...,nc...->n...", data, data, dtype=np.float64) / data.shape[1]
    square = max(squares.max(initial=_LEAST_SQUARE), _square_around_an_outlier(data))
    random_part, drift_part = norms * square, drifts * _mean(data) ** 2
    return _bound(random_part, drift_part, sum_length, axes, operand_error)


def for_weights(
    src: Array, diff_dst: Array, axes: Sequence[Axis], terms: int, operand_error: float
) -> Array:
    """Return a bound for each out channel. diff_dst is the filter, and sums run over its tiles."""
    pixels = len(diff_dst) * prod(diff_dst.shape[2:])
    # Tiles of under three pixels a side give longer sums, but have a far lower gain.
    tiles = min(terms, max(len(diff_dst), pixels / 3 ** min(2, sharing_axes(axes)), 1))
    drifts = np.square(backward_bias(diff_dst))
    square = _channel_squares(src).max() / max(1, src.size // src.shape[1]) + _LEAST_SQUARE
    square = max(square, _square_around_an_outlier(src))
    random_part, drift_part = _channel_squares(diff_dst) * square, drifts * _mean(src) ** 2
    return _bound(random_part, drift_part, tiles, axes, operand_error)


def _bound(
    random_part: Array,
    drift_part: Array,
    sum_length: float,
    axes: Sequence[Axis],
    operand_error: float,
) -> Array:
    # `--attr-fpmath` adds a far coarser rounding of both operands of a product.
    roundings = _ROUNDINGS + 2 * (operand_error / UNIT_ROUNDOFF) ** 2
    variance = (roundings + sum_length / 2) * random_part + (
        roundings + sum_length / 3
    ) * drift_part
    gain = GAIN ** min(2, sharing_axes(axes))
    return np.asarray(_DEVIATIONS * UNIT_ROUNDOFF * np.sqrt(gain * variance / 3))


def _square_around_an_outlier(data: Array) -> float:
    """The mean square of the smallest tile, of 4x4, that holds the largest value. That tile may
    meet the filter's largest values, which a mean over channels or pixels would miss."""
    return largest(data) ** 2 / 16


def _phases(axis: Axis) -> int:
    return axis.stride // gcd(axis.stride, axis.dilation + 1)


def _mean(tensor: Array) -> float:
    return float(tensor.sum(dtype=np.float64)) / max(1, tensor.size)


def _channel_squares(tensor: Array) -> Array:
    planes = tensor.reshape(*tensor.shape[:2], prod(tensor.shape[2:]))
    return np.asarray(np.einsum("ncp,ncp->c", planes, planes, dtype=np.float64))
