"""The gate's statistics on seeded, synthetic rounds."""

from math import exp, log
from random import Random

import numpy as np
import pytest
from scipy import stats

from benchpy.regression import statistics

THRESHOLD, CASES, MOST_ROUNDS = 0.05, 10, 40


def decided(rng, ratio, deviation=0.015, disturbed=0.0, starved=(0, 0)):
    """A disturbed round has one side up to three times as slow, and a starved side is six times."""
    rounds = []
    while True:
        burst = rng.uniform(-1.1, 1.1) * (rng.random() < disturbed)
        times = exp(max(-burst, 0)), ratio * exp(rng.gauss(0, deviation) + max(burst, 0))
        factors = [6 if rng.random() < share else 1 for share in starved]
        rounds.append([(times[0] * factors[0], times[1] * factors[1])])
        ratios = [statistics.round_ratio(pairs) for pairs in statistics.undisturbed(rounds)]
        if not ratios:
            continue
        verdict = statistics.paired_verdict(statistics.paired_estimate(ratios, CASES), THRESHOLD)
        if statistics.is_settled(verdict, len(ratios)) or len(rounds) == MOST_ROUNDS:
            return verdict


def verdicts(ratio, **noise):
    rng = Random(1)
    return [decided(rng, ratio, **noise) for _ in range(200)]


@pytest.mark.parametrize("ratio", [1, 1.01])
@pytest.mark.parametrize(
    "noise", [{}, {"disturbed": 0.3}, {"deviation": 0.2}, {"starved": (0.3, 0.3)}]
)
def test_no_false_alarm_however_noisy(ratio, noise):
    assert "slower" not in verdicts(ratio, **noise)


@pytest.mark.parametrize(
    ("ratio", "disturbed", "verdict"),
    [
        (1, 0, "same"),
        (1.1, 0, "slower"),
        (1.3, 0.15, "slower"),
        (2, 0.2, "slower"),
        (0.8, 0, "faster"),
    ],
)
def test_a_clear_case_is_decided(ratio, disturbed, verdict):
    assert verdicts(ratio, disturbed=disturbed).count(verdict) >= 198


def test_noise_never_turns_a_slowdown_into_a_pass():
    assert set(verdicts(1.15, deviation=0.15)) <= {"slower", "inconclusive"}


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "same"), (1.1, "slower")])
def test_a_busy_neighbour_only_delays_the_verdict(ratio, verdict):
    assert verdicts(ratio, starved=(0.25, 0.25)).count(verdict) >= 194


def test_a_candidate_that_is_often_slow_is_not_taken_for_noise():
    assert verdicts(1, starved=(0, 0.7)).count("same") <= 6


def test_one_outlier_hides_no_slowdown():
    estimate = statistics.paired_estimate([2.01, 1.98, 2.0, 0.01, 2.02, 1.99, 2.0, 2.01], CASES)
    assert statistics.paired_verdict(estimate, THRESHOLD) == "slower"
    assert statistics.round_ratio([(1, 2), (1, 2), (500, 2)]) == pytest.approx(2)


def test_three_rounds_decide_nothing():
    estimate = statistics.paired_estimate([3, 3, 3], 1)
    assert statistics.paired_verdict(estimate, THRESHOLD) == "inconclusive"


def test_the_interval_is_scipys_for_a_trimmed_mean():
    logs = np.random.default_rng(0).normal(0.1, 0.05, 20)
    low, high = stats.mstats.trimmed_mean_ci(logs, (0.2, 0.2), alpha=0.01 / CASES)
    estimate = statistics.paired_estimate(np.exp(logs).tolist(), CASES)
    assert [log(each) for each in estimate] == pytest.approx([(low + high) / 2, low, high])


@pytest.mark.parametrize(
    ("ratio", "noise", "spread", "verdict"),
    [
        (1.09, 0.1, 0, "same"),
        (1.12, 0.1, 0, "inconclusive"),
        (1.2, 0.1, 0, "slower"),
        (1.2, 0.1, 0.5, "inconclusive"),
        (1.06, 0, 0, "slower"),
        (1, 0.1, 9, "same"),
        (0.8, 0.1, 0, "faster"),
    ],
)
def test_stored_reports_allow_for_their_noise(ratio, noise, spread, verdict):
    estimate = statistics.unpaired_estimate(ratio, noise, spread)
    assert statistics.unpaired_verdict(estimate, THRESHOLD, noise) == verdict
