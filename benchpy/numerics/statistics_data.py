"""The data that normalizations are checked on."""

from collections.abc import Callable
from functools import partial
from math import log2, prod, sqrt
from typing import NamedTuple

import numpy as np

from benchpy.numerics.data_sets import DataSet
from benchpy.numerics.expectation import Tensors
from benchpy.numerics.long_sums import PROBE_HINT, Probes, probes
from benchpy.reference.bnorm import per_channel
from benchpy.tensors import fills, named_fills
from benchpy.tensors.dtypes import FLOATS, Array

_FAR_MEAN_HINT = (
    "This data has a mean far above its spread. A variance computed as E[x^2] - E[x]^2 is right on "
    "paper, but cancels here. Two passes, Welford's update and Chan's merging all pass."
)
_DIVISOR_HINT = (
    "In this data all but two values of a mean are equal, so its sums are exact. Look for a "
    "missing term, a divisor other than N, or a variance computed as E[x^2] - E[x]^2."
)
_EPS_HINT = "In this data the variance is about as small as eps."

# Dense data shows a missing term, or a wrong divisor, in sums of up to this many terms. The second
# figure holds if all outputs have a 16-bit type.
_SHORT_SUM, _SHORT_NARROW_SUM = 512, 16
# Welford's update loses up to 1e-4 of a variance of probes, in terms too small for the partial
# sum. Half a term of this many is ten times as much.
_STATISTICS_PROBES = 512
# With this many terms, the bound on a gradient's sums is a tenth of the smallest term.
_GRADIENT_PROBES = 1 << 13
# The smallest step above 1 that every float type holds.
_BF16_SPACING = 2.0**-7
# A larger eps shows beside a variance near 1, also in bf16.
_SMALL_EPS = 1 / 32


class Data(NamedTuple):
    """Makes the default data sets of one problem.

    `dims` views the data as a batch of images in which each channel has statistics of its own.
    """

    dims: tuple[int, ...]
    dtype: str
    eps: float
    derive: Callable[[Tensors], Tensors] | None

    @property
    def terms(self) -> int:
        """The number of values in a channel."""
        return self.dims[0] * prod(self.dims[2:])

    def usual(self) -> DataSet:
        own_fills: dict[str, fills.Fill] = {
            "src": partial(self._varied_channels, mean=1),
            # The shift is small, so that a relu clips about half of each channel.
            "shift": fills.scaled(1 / 8),
            "variance": fills.scaled(1, signed=False),
        }
        return DataSet(own_fills=own_fills, derive=self.derive)

    def for_eps(self) -> list[DataSet]:
        if not 0 < self.eps < _SMALL_EPS:
            return []
        size = self._power_of_two(sqrt(self.eps))
        own_fills = {"variance": fills.scaled(size**2, signed=False)}
        if self.dtype in FLOATS:
            own_fills |= dict.fromkeys(("src", "mean"), fills.scaled(size))
        return [self._set(_EPS_HINT, **own_fills)]

    def for_statistics(self, writes_statistics: bool) -> list[DataSet]:
        far = partial(self._varied_channels, mean=named_fills.FAR_MEAN)
        sets = [self._set(_FAR_MEAN_HINT, src=far)]
        is_narrow = self.dtype != "f32" and not writes_statistics
        if self.terms <= (_SHORT_NARROW_SUM if is_narrow else _SHORT_SUM):
            return sets
        exact = [
            # The bound on a long dense sum of a far mean is wide enough to hide cancellation.
            self._set(_FAR_MEAN_HINT, src=partial(self._level, step=_BF16_SPACING)),
            self._set(_DIVISOR_HINT, src=partial(self._level, step=1)),
        ]
        if not writes_statistics:
            # The error allowed in a mean other than zero would hide the divisor in dst.
            exact.append(self._set(_DIVISOR_HINT, src=partial(self._level, step=1, level=0)))
        live = _SHORT_NARROW_SUM if is_narrow else _STATISTICS_PROBES
        for each in probes(self.dims[1], self.terms, live):
            exact.append(self._set(PROBE_HINT, src=partial(self._opposites, each)))
        return sets + [each._replace(exact=self.terms < 2**24) for each in exact]

    def for_gradient_sums(self) -> list[DataSet]:
        """Return a set with one term in each sum, which shows its divisor, and sets of probes."""
        if self.terms <= (_SHORT_SUM if self.dtype == "f32" else _SHORT_NARROW_SUM):
            return []
        sets = [self._gradients(Probes(self.dims[1], self.terms, 1), 0.5)]
        if self.terms > _GRADIENT_PROBES:
            live = min(_GRADIENT_PROBES, self.terms // 2)
            sets += [self._gradients(each, 2) for each in probes(self.dims[1], self.terms, live)]
        return sets

    def _set(self, hint: str, **own_fills: fills.Fill) -> DataSet:
        usual = self.usual()
        return usual._replace(own_fills={**usual.own_fills, **own_fills}, hint=hint)

    def _gradients(self, live: Probes, src_value: float) -> DataSet:
        """Where diff_dst is not zero, src is above its mean and no relu clips."""

        def src(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
            others = fills.dense(rng, (live.lines, live.length))
            return self._from_lines(live.placed(src_value, others), shape)

        def diff_dst(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
            return self._from_lines(live.placed(fills.dense(rng, (live.lines, live.live))), shape)

        small = dict.fromkeys(("mean", "shift", "src_add"), fills.scaled(1 / 8, signed=False))
        scale = fills.scaled(1, signed=False)
        return self._set(PROBE_HINT, src=src, diff_dst=diff_dst, scale=scale, **small)

    def _level(
        self, rng: np.random.Generator, shape: tuple[int, ...], step: float, level: float = 1
    ) -> Array:
        """Return one value, except that each channel ends a step above it and a step below it.

        The mean is then that value, and only two terms of the variance are not zero. They come
        last, so that Welford's update has no tiny terms to lose after them.
        """
        lines = np.full((self.dims[1], self.terms), level, np.float32)
        lines[:, -2:] = level + step, level - step
        lines *= self._size_above_eps(2 * step**2 / self.terms)
        return self._from_lines(lines, shape)

    def _opposites(self, live: Probes, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Return probes of one size. Half have each sign, so the mean is zero or nearly so."""
        signs = np.tile(np.resize([1, -1], live.live), (live.lines, 1))
        size = self._size_above_eps(live.live / self.terms)
        return self._from_lines(live.placed(size * rng.permuted(signs, axis=1)), shape)

    def _size_above_eps(self, variance: float) -> float:
        """Return a factor for data with this variance, after which eps does not hide it in dst."""
        return self._power_of_two(sqrt(max(1, 64 * self.eps) / variance))

    def _power_of_two(self, size: float) -> float:
        """Return one near `size` that the type holds, and whose square f32 holds."""
        limit = 12 if self.dtype == "f16" else 40
        return 2.0 ** min(max(round(log2(size)), -limit), limit)

    def _from_lines(self, lines: Array, shape: tuple[int, ...]) -> Array:
        """Turn a row for each channel into the tensor's shape."""
        batch, channels, *spatial = self.dims
        images = lines.reshape(channels, batch, *spatial).swapaxes(0, 1)
        return np.ascontiguousarray(images).reshape(shape)

    def _varied_channels(
        self, rng: np.random.Generator, shape: tuple[int, ...], mean: float
    ) -> Array:
        """Return dense data with a different spread and mean, near `mean`, in each channel."""
        values = fills.dense(rng, self.dims)
        spread, centre = (per_channel(each, values) for each in fills.dense(rng, (2, self.dims[1])))
        values *= spread.astype(np.float32)
        values += (centre * mean).astype(np.float32)
        return values.reshape(shape)
