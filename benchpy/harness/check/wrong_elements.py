"""Sums up the wrong elements of one output: where they are, and in what way they are wrong."""

from collections import Counter
from collections.abc import Sequence
from math import prod

import numpy as np

from benchpy.harness.check.wrong_indices import WrongIndices
from benchpy.numerics.expectation import Expectation
from benchpy.tensors.bits import JUNK, POISON, as_bits
from benchpy.tensors.dtypes import Array

UNWRITTEN = "unwritten"
# An element is slightly off within this many bounds, or within this share of its right value.
_SLIGHT_RATIO, _SLIGHT_SHARE = 10, 0.02


class WrongElements:
    def __init__(self, shape: tuple[int, ...], axis_names: Sequence[str]) -> None:
        names = axis_names or [f"axis {number}" for number in range(len(shape))]
        self._size = prod(shape)
        self._axes = [WrongIndices(name, size) for name, size in zip(names, shape, strict=True)]
        self.kinds = Counter[str]()

    def add(self, expected: Expectation, got: Array, ratios: Array) -> None:
        """Add a piece with some wrong elements. `ratios` has each error as a share of its bound."""
        wrong = np.asarray(ratios > 1)
        for number, axis in enumerate(self._axes):
            others = tuple(each for each in range(wrong.ndim) if each != number)
            first = expected.first if number == expected.axis else 0
            axis.add(first + np.flatnonzero(wrong.any(others)))
        self.kinds += _kinds(got[wrong], np.asarray(expected.values)[wrong], ratios[wrong])

    def __str__(self) -> str:
        count, kinds = self.kinds.total(), self.kinds.most_common()
        if len(kinds) > 1:
            how = f"wrong ({', '.join(f'{number} {kind}' for kind, number in kinds)})"
        else:
            how = kinds[0][0]
        if count == self._size:
            return f"all {count} elements are {how}" if count > 1 else f"its one element is {how}"
        places = ", ".join(filter(None, map(str, self._axes))) or "spread along every axis"
        return f"{count} of {self._size} elements {'are' if count > 1 else 'is'} {how}: {places}"


def _kinds(got: Array, expected: Array, ratios: Array) -> Counter[str]:
    """Each element counts as the first kind that fits it."""
    with np.errstate(all="ignore"):
        values = got.astype(np.float64)
        slight = _SLIGHT_SHARE * np.abs(expected)
        if got.dtype.kind in "iu":
            slight = np.maximum(slight, 1)
        tests = {
            UNWRITTEN: _holds_preset(got),
            "NaN": np.isnan(values),
            "infinite": np.isinf(values),
            "finite instead of NaN or infinite": ~np.isfinite(expected),
            "zero": values == 0,
            "slightly off": (ratios <= _SLIGHT_RATIO) | (np.abs(values - expected) <= slight),
            "far off": np.True_,
        }
    kinds, left = Counter[str](), np.ones(got.shape, bool)
    for kind, fits in tests.items():
        kinds[kind] = int(np.count_nonzero(left & fits))
        left &= ~fits
    return kinds


def _holds_preset(got: Array) -> Array:
    """Whether each still has the bytes that the harness put there, where chance is unlikely.

    The poison is a rare NaN in a float, but -1 or 255 in an integer.
    """
    presets = [JUNK] if got.itemsize >= 4 else []
    if got.dtype.kind not in "iub":
        presets.append(POISON)
    bits = as_bits(got)
    return np.isin(
        bits, np.array([int.from_bytes([b] * got.itemsize) for b in presets], bits.dtype)
    )
