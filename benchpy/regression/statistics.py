"""The statistics that turn measured times into verdicts. Nothing here reads a clock."""

from collections.abc import Sequence
from itertools import chain
from math import exp, inf, log, sqrt
from operator import le
from statistics import fmean, median, stdev
from typing import NamedTuple

from scipy.special import bdtr, stdtrit

from benchpy.results.outcome import FASTER, INCONCLUSIVE, SAME, SLOWER

# The chance that any of a gate's intervals misses its true ratio, in a single test. The gate tests
# after every round, which raises that chance, but a false alarm also has to miss by the whole
# threshold.
_RISK = 0.01
# The fraction of rounds dropped at each end, so that a few disturbed ones cannot decide.
_TRIMMED = 0.2
FEWEST_ROUNDS = 4
_ROUNDS_TO_PASS, _ROUNDS_TO_FAIL = 8, 12
# A time is disturbed if it is this many times the side's lower quartile. Measured beside a busy
# process, two threads that share a core take 3 to 12 times as long as usual, while other noise
# stays below 1.6 times.
_DISTURBED = 2
# The significance level of the sign test for whether disturbances mostly hit one side.
_SIGN_TEST_LEVEL = 0.05

# The baseline's and the candidate's time in each block, measured milliseconds apart.
Round = Sequence[tuple[float, float]]


class Estimate(NamedTuple):
    """The candidate's time over the baseline's, with a confidence interval."""

    ratio: float
    low: float
    high: float


def undisturbed(rounds: Sequence[Round]) -> Sequence[Round]:
    """Drop the blocks in which a side took far longer than it usually does.

    Another process disturbs both sides equally often. If one side is hit far more often, nothing is
    dropped, so that a kernel which is slow every other time cannot pass.
    """
    sides = zip(*chain(*rounds), strict=True)
    limits = [_DISTURBED * sorted(times)[len(times) // 4] for times in sides]
    hits = [
        sum(all(pair[side] > limit for pair in pairs) for pairs in rounds)
        for side, limit in enumerate(limits)
    ]
    if any(hits) and bdtr(min(hits), sum(hits), 0.5) < _SIGN_TEST_LEVEL:
        return rounds
    kept = ([pair for pair in pairs if all(map(le, pair, limits))] for pairs in rounds)
    return [pairs for pairs in kept if pairs]


def round_ratio(pairs: Round) -> float:
    return exp(median(log(candidate / baseline) for baseline, candidate in pairs))


def paired_estimate(ratios: Sequence[float], cases: int) -> Estimate:
    """Tukey and McLaughlin's interval for the trimmed mean, here of the rounds' log ratios.

    Calls within a process share its memory placement, so only whole rounds are independent.
    """
    logs, cut = sorted(map(log, ratios)), int(_TRIMMED * len(ratios))
    kept = logs[cut : len(logs) - cut]
    centre = fmean(kept)
    if len(logs) < FEWEST_ROUNDS:
        return Estimate(exp(centre), 0, inf)
    winsorized = kept + [kept[0], kept[-1]] * cut
    error = stdev(winsorized) * sqrt(len(logs)) / len(kept)
    half_width = error * float(stdtrit(len(kept) - 1, 1 - _RISK / cases / 2))
    factor = exp(half_width) if half_width < log(1e6) else inf
    return Estimate(exp(centre), exp(centre) / factor, exp(centre) * factor)


def paired_verdict(estimate: Estimate, threshold: float) -> str:
    limit = 1 + threshold
    if estimate.low > limit:
        return SLOWER
    if estimate.high > limit:
        return INCONCLUSIVE
    return FASTER if estimate.ratio < 1 / limit and estimate.high < 1 else SAME


def is_settled(verdict: str, rounds: int) -> bool:
    """Whether timing can stop. `slower` needs more rounds, which outlast a burst of noise."""
    needed = _ROUNDS_TO_FAIL if verdict == SLOWER else _ROUNDS_TO_PASS
    return verdict != INCONCLUSIVE and rounds >= needed


def unpaired_estimate(ratio: float, noise: float, spread: float) -> Estimate:
    """Put an interval around a ratio: `noise`, or half the case's `spread` if that is more."""
    factor = 1 + max(noise, spread / 2)
    return Estimate(ratio, ratio / factor, ratio * factor)


def unpaired_verdict(estimate: Estimate, threshold: float, noise: float) -> str:
    """Return the verdict. A slowdown within the noise cannot be detected, so it is `same`."""
    limit = 1 + threshold
    if estimate.low > limit:
        return SLOWER
    if estimate.ratio > max(limit, 1 + noise):
        return INCONCLUSIVE
    return FASTER if estimate.high < 1 / limit else SAME
