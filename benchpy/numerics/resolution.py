"""How much a check proves: the smallest error that it would have caught throughout an output.

An element's reach is the largest error that could pass there. It counts as a share of the output's
typical magnitude, or of the element's own if that is larger. An output's resolution is the share
that three quarters of its elements stay within.
"""

from collections import defaultdict
from collections.abc import Iterable
from math import ceil, inf
from typing import NamedTuple

import numpy as np

from benchpy.numerics.expectation import Expectation
from benchpy.numerics.long_sums import GOLDEN_SECTION
from benchpy.tensors.dtypes import Array

# A check that could miss an error of this share proves nothing.
GROSS = 0.5
_COVERED = 0.75
# A quartile of this many elements is good to about 1% of them.
_SAMPLED = 2048
# A value this far below its bound is zero but for float64's own error. One that is only the second
# share of it is the noise in its inputs, if that bound is the third share of the other outputs.
_CANCELLED, _NOISE, _NEGLIGIBLE = 2.0**-20, 1 / 4, 1e-3

_ZEROS = "would pass as zeros; use sizes, scales or data on which it is not zero"
_NOT_FINITE = "is not finite in the reference; use data within the function's domain and range"
_SATURATES = "mostly saturates; use a wider type for it, or scales that fit"
_WIDE = (
    "could be off by half its size; use a smaller tolerance, a stricter precision, or a reference "
    "and data that cancel less"
)


class Resolution(NamedTuple):
    share: float
    # If the check proves nothing: why, and what to change.
    doubt: str = ""


class _Elements(NamedTuple):
    """Magnitudes, before and after the store, and the two parts of each element's reach."""

    exact: Array
    stored: Array
    bound: Array
    lost_in_store: Array


class Resolver:
    """Gathers a sample of the outputs on one data set."""

    def __init__(self) -> None:
        self._samples: dict[str, list[_Elements]] = defaultdict(list)

    def add(self, piece: Expectation, output_size: int, is_unsigned: bool = False) -> None:
        size = piece.values.size
        count = -(-_SAMPLED * size // max(_SAMPLED, output_size))
        if not count:
            return
        places = np.arange(count)
        if count < size:
            places = (places * GOLDEN_SECTION % 1 * size).astype(np.intp)
        found = _elements(piece, places, is_unsigned)
        if count < size and not (found.stored > found.bound).any():  # The output may be sparse.
            places[0] = np.argmax(np.abs(piece.values) > piece.bound)
            found = _elements(piece, places, is_unsigned)
        self._samples[piece.output].append(found)

    def include(self, other: "Resolver") -> None:
        for name, samples in other._samples.items():
            self._samples[name] += samples

    def by_output(self) -> dict[str, Resolution]:
        outputs = {n: _Elements(*np.hstack(each)) for n, each in self._samples.items()}
        sizes = {name: typical_size(each.stored) for name, each in outputs.items()}
        # An output that is zero by its formula, such as the gradient of a bias before a
        # normalization, has no size of its own. It is measured by the smallest of the others.
        small = {n for n, x in outputs.items() if (x.exact <= _NOISE * x.bound).all()}
        smallest = min((sizes[name] for name in outputs.keys() - small), default=0)
        zeros = {name for name in small if _is_zero(outputs[name], smallest)}
        return {
            name: _resolution(name, each, smallest if name in zeros else sizes[name], name in zeros)
            for name, each in outputs.items()
        }


def worst(resolutions: Iterable[Resolution]) -> Resolution:
    return max(resolutions, default=Resolution(0))


def of_pieces(pieces: Iterable[Expectation]) -> Resolution:
    """Each piece is a whole output."""
    resolver = Resolver()
    for piece in pieces:
        resolver.add(piece, piece.values.size)
    return worst(resolver.by_output().values())


def typical_size(values: Array) -> float:
    """The mean magnitude of those that are finite and not zero."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(sizes.mean()) if sizes.size else 0.0


def _elements(piece: Expectation, places: Array, is_unsigned: bool) -> _Elements:
    def sampled(values: Array | float) -> Array:
        found = np.broadcast_to(values, piece.values.shape).flat[places].astype(np.float64)
        return np.asarray(found)

    source = piece.before_store or piece
    stored, exact = sampled(piece.values), sampled(source.values)
    if is_unsigned:  # Storing a negative value as zero is a relu, and meant.
        exact = np.maximum(exact, 0)
    is_finite = np.isfinite(exact)
    bound = np.fmax(sampled(piece.bound), np.where(is_finite, sampled(source.bound), 0))
    bound = np.fmin(bound, sampled(piece.overall_bound))
    lost = np.where(is_finite, np.nan_to_num(np.abs(exact - stored), nan=inf, posinf=inf), 0)
    return _Elements(np.abs(exact), np.abs(stored), bound, lost)


def _is_zero(found: _Elements, others: float) -> bool:
    is_cancelled = (found.exact <= _CANCELLED * found.bound).all()
    return bool(is_cancelled or found.bound.max() <= _NEGLIGIBLE * others)


def _resolution(name: str, found: _Elements, typical: float, is_zero: bool) -> Resolution:
    is_finite = np.isfinite(found.stored)
    if not is_finite.any():
        cause = _SATURATES if np.isfinite(found.exact).any() else _NOT_FINITE
        return Resolution(inf, f"{name} {cause}")
    if not typical:
        return Resolution(inf, f"{name} {_ZEROS if np.isfinite(found.bound).any() else _WIDE}")
    sizes = np.maximum(np.where(is_finite, found.stored, 0), typical)
    share = _covering((found.bound + found.lost_in_store) / sizes)
    if share >= GROSS:
        saturates = _covering(found.lost_in_store / sizes) > _covering(found.bound / sizes)
        return Resolution(share, f"{name} {_SATURATES if saturates else _WIDE}")
    if not is_zero and (found.stored <= found.bound).all():
        return Resolution(inf, f"{name} {_ZEROS}")
    return Resolution(share)


def _covering(shares: Array) -> float:
    place = ceil(_COVERED * (len(shares) - 1))
    return float(np.partition(shares, place)[place])
