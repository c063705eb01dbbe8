"""How precise a kernel has to be. Only the user chooses that, never a back end."""

from collections.abc import Callable, Iterable
from math import ceil, floor, inf, log10
from typing import NamedTuple

import numpy as np

from benchpy.numerics.bounds import OPERAND_ERRORS, UNIT_ROUNDOFF
from benchpy.numerics.expectation import Expectation, Tensors
from benchpy.numerics.resolution import GROSS, typical_size
from benchpy.tensors.dtypes import Array

RELAXED_MODES = ("relaxed", "any")
# The largest relative error of one rounding to each narrow float type, the coarsest first.
NARROW_ROUNDOFFS = {"bf16": 2.0**-8, "f16": 2.0**-11}
_F16_LARGEST, _F16_SMALLEST_NORMAL = 65504, 2.0**-14
# An option's value has to fit f32.
_LARGEST_TOLERANCE = 1e37


class Precision(NamedTuple):
    """By default a kernel computes in f32, in any order, and rounds once into the output's type."""

    # It may also cut the operands of products to this type.
    fpmath: str = "strict"
    # With `relaxed` or `any`, it may also round each intermediate tensor to the problem's type.
    acc_mode: str = "strict"
    # It may also err by this much, and by this share of the expected value.
    atol: float = 0.0
    rtol: float = 0.0
    # It may also use tensor cores, whose sums are less precise. This follows from `--engine`.
    on_gpu: bool = False

    def loosened(self, piece: Expectation) -> Expectation:
        if not (self.atol or self.rtol):
            return piece
        sizes = np.where(np.isfinite(piece.values), np.abs(piece.values), 0)
        return piece._replace(bound=piece.bound + self.atol + self.rtol * sizes)

    def looser(self, place_of_relaxed: int | None) -> list[dict[str, str]]:
        """The settings that allow more than this one does, the likeliest cause first.

        `relaxed` has the place 0 where the operands are narrow already, so that no kernel gains by
        cutting them. Otherwise it is last, or None if there is no narrow type.
        """
        modes = (x for x in ("tf32", "bf16") if OPERAND_ERRORS[x] > OPERAND_ERRORS[self.fpmath])
        settings = [{"fpmath": each} for each in modes]
        if self.acc_mode in RELAXED_MODES:
            return [] if place_of_relaxed == 0 else settings
        if place_of_relaxed is not None:
            settings.insert(place_of_relaxed, {"acc_mode": "relaxed"})
        return settings


def narrowed(piece: Expectation, f32_roundings: Array | float, roundoff: float) -> Expectation:
    """Allow a narrow type's error in place of some f32 roundings, and in the result itself.

    The drivers' bounds count each rounding at least twice, to leave room for approximate functions
    and other forms of a formula. So half of `f32_roundings` is scaled up.
    """
    sizes = np.where(np.isfinite(piece.values), np.abs(piece.values), 0)
    error = roundoff * (f32_roundings / (2 * UNIT_ROUNDOFF) + sizes)
    if roundoff != NARROW_ROUNDOFFS["f16"]:
        return piece._replace(bound=piece.bound + error)
    bound = piece.bound + error + 2 * roundoff * _F16_SMALLEST_NORMAL
    return piece._replace(bound=bound).open_at(sizes + bound > _F16_LARGEST)


class Excess(NamedTuple):
    """By how much outputs are beyond their bounds, at most. Both ways, it is 0 if they pass."""

    absolute: float = 0.0
    relative: float = 0.0
    # The typical magnitude of the outputs, on the data that makes it largest.
    size: float = 0.0

    def including(self, pieces: Iterable[Expectation], outputs: Tensors) -> "Excess":
        absolute, relative, size = self
        for piece in pieces:
            size = max(size, typical_size(piece.values))
            got = np.atleast_1d(outputs[piece.output])[piece.region].astype(np.float64)
            if (is_wrong := piece.rejects(got)).any():
                beyond = np.nan_to_num(
                    np.abs(got - piece.values) - piece.bound, nan=inf, posinf=inf
                )
                absolute = max(absolute, float(beyond[is_wrong].max()))
                shares = beyond[is_wrong] / np.abs(piece.values[is_wrong])
                relative = max(relative, float(np.nan_to_num(shares, nan=inf, posinf=inf).max()))
        return Excess(absolute, relative, size)


def first_passing(
    given: Precision, place_of_relaxed: int | None, excess_under: Callable[[Precision], Excess]
) -> dict[str, str]:
    """The strictest setting under which failed outputs would pass; empty if there is none.

    If it has both `atol` and `rtol`, either is enough.
    """
    with np.errstate(all="ignore"):
        excess = excess_under(given)
        if not 0 < excess.absolute < inf:
            return {}
        for setting in given.looser(place_of_relaxed):
            if not excess_under(given._replace(**setting)).absolute:  # type: ignore[arg-type]
                return setting
    needed = {"atol": given.atol + excess.absolute, "rtol": given.rtol + excess.relative}
    if needed["atol"] >= GROSS / 4 * excess.size and needed["rtol"] < GROSS:
        del needed["atol"]  # The check would be mistrusted, or nearly so.
    return {name: _rounded_up(each) for name, each in needed.items() if each < _LARGEST_TOLERANCE}


def _rounded_up(number: float) -> str:
    """To two digits."""
    step = 10.0 ** (floor(log10(number)) - 1)
    return f"{ceil(1.001 * number / step) * step:.2g}"
