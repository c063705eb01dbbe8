"""Timing calls, and how long to keep at it."""

import gc
from collections.abc import Callable
from itertools import repeat
from time import perf_counter
from typing import NamedTuple, Self

from benchpy.syntax.settings import Measurement

# Reading the clock takes about 50 ns, which is 0.1% of this.
_SHORTEST_SAMPLE = 50e-6
_UNLIMITED = 2**62


class Budget(NamedTuple):
    """Sample for `seconds` and at least `least` times, but never more than `most` times."""

    seconds: float
    least: int
    most: int = _UNLIMITED
    batches: bool = True
    warms_up: bool = True

    @classmethod
    def of(cls, measurement: Measurement) -> Self:
        if measurement.mode == "S":
            return cls(0, 1, 1, batches=False, warms_up=False)
        if count := measurement.fix_times_per_prb:
            return cls(0, count, count, batches=False)
        if measurement.is_brief:
            return cls(0.02, 3)
        milliseconds = measurement.max_ms_per_prb or (10 if measurement.mode == "F" else 3000)
        return cls(min(max(milliseconds, 10), 60_000) / 1000, 5)


class Stopwatch:
    def __init__(
        self,
        run: Callable[[], object],
        time_calls: Callable[[int], float] | None = None,
        before_each: Callable[[], None] | None = None,
    ) -> None:
        """With `before_each`, which is not timed, a sample is always one call."""
        self._run, self._before_each = run, before_each
        self._time = time_calls or self._time_on_host
        self._calls = 1

    def warm_up(self, batches: bool) -> None:
        """Fill the caches, wake the threads, and find how many calls make a sample."""
        self._time(1)
        while batches and not self._before_each and min(self._quick_times()) < _SHORTEST_SAMPLE:
            self._calls *= 2

    def sample(self, seconds: float, most: int) -> list[float]:
        """Milliseconds per call: one sample at least, and more until `seconds` have passed."""
        samples: list[float] = []
        deadline = perf_counter() + seconds
        gc.disable()
        try:
            while not samples or (len(samples) < most and perf_counter() < deadline):
                if self._before_each:
                    self._before_each()
                samples.append(self._time(self._calls) * 1000 / self._calls)
        finally:
            gc.enable()
        return samples

    def _quick_times(self) -> list[float]:
        """A second try, unless the first was far too long to be a short call held up."""
        first = self._time(self._calls)
        return [first] if first > 100 * _SHORTEST_SAMPLE else [first, self._time(self._calls)]

    def _time_on_host(self, calls: int) -> float:
        run, turns = self._run, repeat(None, calls)
        start = perf_counter()
        for _ in turns:
            run()
        return perf_counter() - start
