"""What a kernel's error may do, though it does so in none of a few runs.

An operand that is four deviations from a step crosses it in one element of 30,000. So functions
that are not straight are also tried at the ends of their operands' bounds. Where the result moves
further than its runs suggest, one run is made to show that.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from benchpy.numerics.derived.estimate import Estimate
from benchpy.numerics.derived.functions import Curve
from benchpy.numerics.derived.noise import DEVIATIONS, RUNS, deviations, spread
from benchpy.numerics.derived.trace import Operation, Trace, aligned_runs
from benchpy.tensors.dtypes import Array

# Within this many times the largest deviation of the runs, a pole is within the bound.
_POLE_REACH = 5
# With errors below this, exp and its like are straight to 1% across the bound.
_SMALL_ERROR = 1e-3
# A result may move this many times as far as its bound says before a run is changed.
_MARGIN = 1.5
# How many ways of moving an operand's elements against each other a selection is tried with.
_PATTERNS = 3


def of_elementwise(trace: Trace, operation: Operation, y: Estimate, curve: Curve) -> None:
    if curve is Curve.GENTLE or y.is_exact or _has_complex(operation):
        return
    if curve is Curve.SMOOTH and all(map(_has_small_errors, operation.operands)):
        return
    if curve is Curve.COMPARISON:
        for end in _compared_ends(operation):
            _show(trace, y, end, is_stepped=True)
        return
    for arrays in _ends(operation):
        _show(trace, y, operation.function(*arrays)[0], curve is Curve.STEPPED or not y.is_float)


def of_selection(trace: Trace, operation: Operation, results: Sequence[Estimate]) -> None:
    """A maximum moves most if all its operands rise. An index moves if some rise and some fall."""
    if all(each.is_exact for each in results) or _has_complex(operation):
        return
    patterns = 0 if all(each.is_float for each in results) else _PATTERNS
    for arrays in _ends(operation, patterns, floats_only=True):
        for y, end in zip(results, operation.function(*arrays), strict=True):
            if end.shape == y.values.shape:
                _show(trace, y, end, not y.is_float)


def at_pole(y: Estimate, x: Estimate) -> None:
    """Where the operand may be 0, one run is infinite."""
    if x.is_exact or x.values.dtype.kind != "f" or y.values.dtype.kind != "f":
        return
    runs = x.runs
    towards_zero = np.where(x.values > 0, x.values - runs.min(0), runs.max(0) - x.values)
    may_be_zero = _POLE_REACH * towards_zero > np.abs(x.values)
    if may_be_zero.any():
        np.copyto(y.runs[0, ...], np.copysign(np.inf, y.values), where=may_be_zero)


def back_into_domain(operation: Operation, y: Estimate) -> None:
    """A run that has left the domain, as of a root, takes the opposite error instead."""
    if y.contents.runs is None or not y.is_float or not np.isnan(y.contents.runs.sum()):
        return
    runs = y.contents.runs
    is_lost = np.isnan(runs) & ~np.isnan(y.values)
    if is_lost.any():
        given = [(x, aligned_runs(x, y.values.ndim)) for x in operation.operands]
        for run in range(RUNS):
            mirrored = [
                2 * x.values - each[run] if x.is_float and not x.is_exact else x.values
                for x, each in given
            ]
            np.copyto(runs[run, ...], operation.function(*mirrored)[0], where=is_lost[run])


def _ends(
    operation: Operation, patterns: int = 0, floats_only: bool = False
) -> Iterator[list[Array]]:
    """The operands, with each in turn at either end of its bound."""
    for place, x in enumerate(operation.operands):
        if x.is_exact or x.values.dtype == bool or (floats_only and not x.is_float):
            continue
        runs = x.runs
        reach = _reach(runs, x.values)
        signs = [np.where(runs[run] > x.values, 1, -1) for run in range(patterns)]
        for shift in (reach, *(reach * each for each in signs)):
            for end in (x.values + shift, x.values - shift):
                arrays = operation.values
                arrays[place] = np.asarray(end if x.is_float else np.rint(end), x.values.dtype)
                yield arrays


def _compared_ends(operation: Operation) -> Iterator[Array]:
    """Only the error of the difference counts: a value may be compared with its own maximum."""
    a, b = operation.operands
    rank = max(a.values.ndim, b.values.ndim)
    difference = np.asarray(np.subtract(a.values, b.values, dtype=np.float64))
    runs = np.subtract(aligned_runs(a, rank), aligned_runs(b, rank), dtype=np.float64)
    reach = _reach(runs, difference)
    is_near = (np.abs(difference) <= reach) & (reach > 0)
    if is_near.any():
        for side in (-1.0, 0.0, 1.0):
            compare = getattr(np, operation.name)
            yield np.where(is_near, compare(side, 0), compare(a.values, b.values))


def _reach(runs: Array, values: Array) -> Array:
    found = spread(runs, values)
    found *= DEVIATIONS
    return found if np.isfinite(found.sum()) else np.where(np.isfinite(found), found, 0)


def _show(trace: Trace, y: Estimate, end: Array, is_stepped: bool) -> None:
    """A step is taken in full. Any other change is made just large enough for the bound."""
    runs, values = y.contents.runs, y.values.reshape(-1)
    if runs is None or not values.size:
        return
    runs, end = runs.reshape(RUNS, -1), np.broadcast_to(end, y.values.shape).reshape(-1)
    change = np.abs(deviations(end, values))
    # The bound is at least this, by the first run alone, which settles most elements.
    least = DEVIATIONS / RUNS**0.5 * np.abs(deviations(runs[0], values))
    places = np.flatnonzero(change > _MARGIN * least)
    bounds = DEVIATIONS * spread(runs[:, places], values[places])
    places = places[change[places] > _MARGIN * bounds]
    # Neighbours go into different runs, so that two rare events do not cancel.
    chosen = (np.arange(len(places)) + trace.noise.random.randrange(RUNS)) % RUNS
    if is_stepped:
        runs[chosen, places] = end[places]
    else:
        share = RUNS**0.5 / DEVIATIONS
        runs[chosen, places] = values[places] + share * (end[places] - values[places])


def _has_small_errors(x: Estimate) -> bool:
    if x.is_exact:
        return True
    return bool(np.abs(deviations(x.runs[:2], x.values)).max(initial=0) < _SMALL_ERROR)


def _has_complex(operation: Operation) -> bool:
    return any(each.dtype.kind == "c" for each in operation.values)
