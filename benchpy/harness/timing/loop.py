"""The timing loop, for a single case and for the step of a net."""

import gc
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from time import perf_counter

from benchpy.backends.protocol import Plan
from benchpy.devices.device import Device

# Reading the clock takes about 50 ns, which is 0.1% of this.
_SHORTEST_SAMPLE = 50e-6
_MOST_STEPS_KEPT = 10_000


class TimingLoop:
    """Times a step: one call of each plan, in order. A single case is a step of one plan."""

    def __init__(
        self, device: Device, plans: Sequence[Plan], before_each: Callable[[], None] | None = None
    ) -> None:
        """`before_each` is not timed. With it, a sample is always one step."""
        self._device, self._plans, self._before_each = device, plans, before_each
        self._runs = [plan.run for plan in plans]
        self._steps_per_sample = 1
        # For each recent step, the seconds that each plan took.
        self.laps: deque[list[float]] = deque(maxlen=_MOST_STEPS_KEPT)
        self._clock: list[float] = []

    @property
    def current(self) -> int:
        """The number of the plan that was running when an exception came."""
        return min(max(0, len(self._clock) - 1), len(self._plans) - 1)

    def warm_up(self, batches: bool) -> None:
        """Fill the caches, wake the threads, and find how many steps make a sample."""
        self._time(1)
        self.laps.pop()
        while batches and not self._before_each and self._is_too_short():
            self._steps_per_sample *= 2

    def sample(self, seconds: float, most: int) -> list[float]:
        """Milliseconds per step: one sample at least, and more until `seconds` have passed."""
        samples: list[float] = []
        deadline = perf_counter() + seconds
        gc.disable()
        try:
            while not samples or (len(samples) < most and perf_counter() < deadline):
                if self._before_each:
                    self._before_each()
                samples.append(self._time(self._steps_per_sample) * 1000)
        finally:
            gc.enable()
        return samples

    def _is_too_short(self) -> bool:
        """A short sample may have been held up, so it gets a second try unless it was very long."""
        steps = self._steps_per_sample
        first = self._time(steps) * steps
        return first <= 100 * _SHORTEST_SAMPLE and (
            min(first, self._time(steps) * steps) < _SHORTEST_SAMPLE
        )

    def _time(self, steps: int) -> float:
        """The mean seconds of so many steps in a row."""
        if len(self._plans) == 1:
            own_clock = self._plans[0].time_calls
            seconds = (
                own_clock(steps) if own_clock else self._device.time_calls(self._runs[0], steps)
            )
            self.laps.append([seconds / steps])
            return seconds / steps
        seconds = 0.0
        for _ in range(steps):
            clock = self._clock = []
            self._device.time_each(self._runs, clock)
            self.laps.append([end - start for start, end in pairwise(clock)])
            seconds += clock[-1] - clock[0]
        return seconds / steps
