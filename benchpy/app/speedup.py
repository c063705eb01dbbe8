"""`benchpy.benchmark`: a verified function and a baseline, in turns in the usual timing loop."""

from dataclasses import dataclass
from statistics import median
from typing import Any

from benchpy.app import closeness
from benchpy.app.verification import (
    Function,
    Kept,
    Verified,
    left_as_they_are,
    reporting,
    trial_of,
    verified,
)
from benchpy.devices.clock import perf_counter
from benchpy.drivers.functions.problem import FunctionProblem
from benchpy.harness.trial import Trial
from benchpy.regression import statistics
from benchpy.results.result import DISTURBED, Evidence
from benchpy.syntax.cold_cache import ColdCache

_TURN_SECONDS, _MOST_SAMPLES, _BLOCKS_PER_ROUND, _RECHECK_SECONDS = 0.004, 1000, 2, 0.005
# After the fewest rounds, timing goes on while the interval is wider than this and time is left.
_FEWEST_ROUNDS, _WANTED_WIDTH, _SECONDS = 12, 1.04, 5
# Only the kernel's calls are checked, which disturbs its caches in every round alike. No number of
# rounds shows such a bias, so the interval is wider by this factor at each end.
_BIAS = 1.01


@dataclass(frozen=True, repr=False)
class Benchmarked(Verified):
    """Above 1 the kernel is faster. The interval has a confidence of 99%."""

    speedup: float
    speedup_low: float
    speedup_high: float
    kernel_ms: float
    baseline_ms: float
    # Doubts about the kernel's time.
    warnings: tuple[str, ...] = ()

    def __repr__(self) -> str:
        rows = [
            ("kernel", f"{self.kernel_ms:.4g} ms"),
            ("baseline", f"{self.baseline_ms:.4g} ms"),
            (
                "speedup",
                f"{self.speedup:.2f}x ({self.speedup_low:.2f}x to {self.speedup_high:.2f}x)",
            ),
            ("resolution", f"{self.resolution:.2g}"),
            *(("warning", each) for each in self.warnings),
        ]
        return "\n".join(f"{name:<12}{text}" for name, text in rows)


def benchmark(
    kernel: Function,
    reference: Function,
    /,
    *arguments: Any,
    baseline: Function | None = None,
    keep: Kept = (),
    grad: bool = False,
    acc_mode: str = "strict",
    fpmath: str = "strict",
    atol: float = 0.0,
    rtol: float = 0.0,
    **options: Any,
) -> Benchmarked:
    """Verify a kernel as `verify` does, and then time it in turns with a baseline.

    That is the reference as it is, unless `baseline` names another function. The kernel's timed
    calls are checked. With `grad=True` too, only the forward pass is timed.
    """
    __tracebackhide__ = True
    precision = closeness.precision_from(fpmath, acc_mode, atol, rtol)
    baseline = reference if baseline is None else baseline
    with left_as_they_are(kernel, baseline):
        checked, trial = verified(kernel, reference, arguments, options, keep, grad, precision)
        problem = trial.checker.problem
        assert isinstance(problem, FunctionProblem)
        race = _Race(trial, trial_of(baseline, problem, precision))
        deadline = perf_counter() + _SECONDS
        while len(race.rounds) < _FEWEST_ROUNDS or (race.is_vague and perf_counter() < deadline):
            race.add_round()
    ratio, low, high = race.estimate()
    baseline_ms, kernel_ms = (
        median(min(pair[side] for pair in pairs) for pairs in race.rounds) for side in (0, 1)
    )
    speedups = 1 / ratio, 1 / high / _BIAS, _BIAS / low if low else float("inf")
    return Benchmarked(checked.resolution, *speedups, kernel_ms, baseline_ms, tuple(race.warnings))


class _Race:
    """Each round has buffers of its own, since their places in memory change a time."""

    def __init__(self, kernel: Trial, baseline: Trial) -> None:
        self._kernel, self._baseline, self._evidence = kernel, baseline, Evidence()
        self.rounds: list[statistics.Round] = []
        self.warnings: dict[str, None] = {}

    def estimate(self) -> statistics.Estimate:
        ratios = map(statistics.round_ratio, statistics.undisturbed(self.rounds))
        return statistics.paired_estimate(list(ratios), 1)

    @property
    def is_vague(self) -> bool:
        _, low, high = self.estimate()
        return high > _WANTED_WIDTH * low

    def add_round(self) -> None:
        """A block's order is ABBA, which cancels a steady drift. The sides swap each round."""
        __tracebackhide__ = True
        order = (0, 1) if len(self.rounds) % 2 else (1, 0)
        trials, evidence = (self._baseline, self._kernel), (Evidence(), self._evidence)
        loops = {side: trials[side].start_timing(ColdCache(), evidence[side]) for side in order}

        def turn(side: int, is_first: bool) -> float:
            with reporting(trials[side], passes_on=MemoryError if side else Exception):
                if is_first:
                    loops[side].warm_up(batches=True)
                return min(loops[side].sample(_TURN_SECONDS, _MOST_SAMPLES))

        pairs = []
        for block in range(_BLOCKS_PER_ROUND):
            times = {side: turn(side, not block) for side in order}
            times = {side: min(times[side], turn(side, False)) for side in reversed(order)}
            pairs.append((times[0], times[1]))
        with reporting(self._kernel):
            loops[1].finish(_RECHECK_SECONDS)
        verdict = loops[1].verdict(loops[1].current)
        self._evidence = verdict.evidence
        self.warnings |= dict.fromkeys(x for x in verdict.warnings if not x.startswith(DISTURBED))
        self.rounds.append([(old, max(new, verdict.floor_ms)) for old, new in pairs])
