"""How long a case is timed."""

from typing import NamedTuple, Self

from benchpy.syntax.settings import Measurement

_UNLIMITED = 2**62
_SHORTEST_RECHECK = 0.25


class Budget(NamedTuple):
    """Sample for `seconds` and at least `least` times, but never more than `most` times."""

    seconds: float
    least: int
    most: int = _UNLIMITED
    # Whether a sample may be several calls in a row.
    batches: bool = True
    warms_up: bool = True

    @staticmethod
    def recheck_seconds(measurement: Measurement) -> float:
        """For how long calls are checked one by one after timing: half as long as the timing."""
        seconds = Budget.of(measurement).seconds / 2
        return seconds if measurement.is_brief else max(seconds, _SHORTEST_RECHECK)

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
