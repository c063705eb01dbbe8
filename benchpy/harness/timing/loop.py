"""The timing loop, for a single case and for the step of a net."""

import gc
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median

from benchpy.devices.clock import perf_counter
from benchpy.devices.load import LoadMeter
from benchpy.harness.check.call import require_default_float_mode
from benchpy.harness.timing import new_data
from benchpy.harness.timing.new_data import Variation
from benchpy.harness.timing.timed_call import TimedCall
from benchpy.results.result import DISTURBED, Verdict

_MOST_STEPS_KEPT = 10_000
# A check of all outputs disturbs the caches, and data that nearly fills the last level needs tens
# of calls to settle in it again. So the timed seconds between two checks grow by this factor, from
# the first number to the second. They are also no fewer than a check takes.
_GAP_GROWTH, _FIRST_GAP, _LONGEST_GAP = 8, 0.005, 0.1
_SAMPLES_BETWEEN_CHECKS = 2
# A fault in one call of 50 escapes this many checks once in 3,000 runs.
_MOST_RECHECKS = 400
# A thread that waited for a CPU for more than this share of the time was disturbed.
_MOST_WAITING = 0.2
# Linux counts a running thread's time in ticks of up to 10 ms, so less than this says little.
_SHORTEST_CPU_COUNT = 0.015


class TimingLoop:
    """Times a step: one call of each plan, in order. A single case is a step of one plan.

    Checked calls are checked throughout, and the checks are not timed. Before each sample one
    element of each output is marked, and the sample must overwrite it. Every few samples all
    outputs are checked. `finish` then looks for rare faults and for cached results.
    """

    def __init__(
        self,
        calls: Sequence[TimedCall],
        variations: Sequence[Variation] = (),
        before_each: Callable[[], None] | None = None,
    ) -> None:
        """`before_each` is not timed. With it, a sample is always one step."""
        self.calls, self._variations, self._before_each = calls, variations, before_each
        self._runs = [call.prepared.plan.run for call in calls]
        self._checked = [call for call in calls if call.is_checked]
        self._resources = calls[0].checker.resources
        self._steps_per_sample = 1
        # For each recent sample, the seconds that a call of each plan took.
        self.laps: deque[list[float]] = deque(maxlen=_MOST_STEPS_KEPT)
        # The call that is being run or checked. An exception counts as its fault.
        self.current = calls[0]
        self._has_run = False
        self._samples_until_check = _SAMPLES_BETWEEN_CHECKS
        self._gap = self._seconds_until_check = _FIRST_GAP
        self._load = LoadMeter()

    def warm_up(self, batches: bool) -> None:
        """Fill the caches, wake the threads, and find how many steps make a sample."""
        self._time(1)
        while batches and not self._before_each and self._is_too_short():
            self._steps_per_sample *= 2

    def sample(self, seconds: float, most: int) -> list[float]:
        """Milliseconds per step: one sample at least, and more until `seconds` have passed.

        The time that checks take does not count.
        """
        samples: list[float] = []
        gc.disable()
        try:
            with self._load.measuring():
                deadline = perf_counter() + seconds
                while not samples or (len(samples) < most and perf_counter() < deadline):
                    laps = self._time(self._steps_per_sample, self._before_each)
                    self.laps.append(laps)
                    samples.append(sum(laps) * 1000)
                    for call, lap in zip(self.calls, laps, strict=True):
                        call.fastest_seconds = min(call.fastest_seconds, lap)
                    deadline += self._check_if_due(sum(laps) * self._steps_per_sample)
        finally:
            gc.enable()
        return samples

    def finish(self, recheck_seconds: float) -> None:
        """Check the latest call, then further ones in a row, and last some on new data."""
        if not self._checked:
            for call in self.calls:
                self.current = call
                call.collect()
            return
        self._check_all()
        deadline = perf_counter() + recheck_seconds
        for _ in range(_MOST_RECHECKS):
            if perf_counter() >= deadline:
                break
            self._time(1)
            self._check_all()
        for variation in self._variations:
            for call, seconds in new_data.examine(self.calls, variation, self._focus).items():
                if not call.shows_each_call:
                    # Nothing shows whether its few fastest samples did the work.
                    usual = median(laps[self.calls.index(call)] for laps in self.laps)
                    call.floor_seconds = max(call.floor_seconds, min(usual, seconds) / 2)

    def verdict(self, call: TimedCall) -> Verdict:
        verdict, load = call.verdict(), self._load
        if load.waiting_share > _MOST_WAITING:
            verdict = verdict.with_warning(
                f"{DISTURBED}: it waited for a CPU for {load.waiting_share:.0%} of the time"
            )
        threads, allowed = round(load.busy_cpus), self._resources.threads
        if load.seconds >= _SHORTEST_CPU_COUNT and threads > allowed:
            warning = f"it kept {threads} CPUs busy, but --threads is {allowed}"
            verdict = replace(verdict, threads=threads).with_warning(warning)
        return verdict

    def _is_too_short(self) -> bool:
        """A short sample may have been held up, so it gets a second try unless it was very long."""
        steps, shortest = (
            self._steps_per_sample,
            self.current.prepared.context.device.shortest_sample,
        )
        first = sum(self._time(steps)) * steps
        return first <= 100 * shortest and (min(first, sum(self._time(steps)) * steps) < shortest)

    def _time(self, steps: int, before: Callable[[], None] | None = None) -> list[float]:
        """Each plan's mean seconds over so many steps in a row."""
        marked = self._checked if self._has_run else []
        for call in marked:
            call.mark()
        if before:
            before()
        if len(self.calls) == 1:
            laps = [self.current.prepared.time(steps) / steps]
        else:
            each_step = [self._time_each() for _ in range(steps)]
            laps = [sum(each) / steps for each in zip(*each_step, strict=True)]
        self._has_run = True
        if survivors := {call: marks for call in marked if (marks := call.surviving_marks())}:
            # Later plans may have read the first one's marks, so their outputs prove nothing.
            self.current = next(iter(survivors))
            self.current.explain(survivors[self.current])
            for call, marks in survivors.items():
                call.stop_marking(marks)
            if len(self.calls) > 1:
                self._time_each()
        return laps

    def _time_each(self) -> list[float]:
        clock: list[float] = []
        try:
            self._resources.host.time_each(self._runs, clock)
        finally:
            self.current = self.calls[min(len(clock), len(self.calls)) - 1]
        require_default_float_mode()
        return [end - start for start, end in pairwise(clock)]

    def _check_if_due(self, sample_seconds: float) -> float:
        """Return the seconds that it took."""
        self._samples_until_check -= 1
        self._seconds_until_check -= sample_seconds
        if not self._checked or self._samples_until_check > 0 or self._seconds_until_check > 0:
            return 0
        start = perf_counter()
        self._check_all()
        seconds = perf_counter() - start
        self._samples_until_check = _SAMPLES_BETWEEN_CHECKS
        self._gap = min(self._gap * _GAP_GROWTH, _LONGEST_GAP)
        self._seconds_until_check = max(seconds, self._gap)
        return seconds

    def _check_all(self) -> None:
        for call in self._checked:
            self.current = call
            call.check()

    def _focus(self, call: TimedCall) -> None:
        self.current = call
