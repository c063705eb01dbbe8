"""How many CPUs this process used while it was timed, and how long it had to wait for one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchpy.devices.clock import perf_counter, process_time


class LoadMeter:
    def __init__(self) -> None:
        self.seconds = self._cpu_seconds = self._waited_seconds = 0.0

    @contextmanager
    def measuring(self) -> Iterator[None]:
        waited, cpu, start = _waits(), process_time(), perf_counter()
        yield
        self.seconds += perf_counter() - start
        self._cpu_seconds += process_time() - cpu
        self._waited_seconds += max(
            (seconds - waited.get(thread, 0) for thread, seconds in _waits().items()), default=0
        )

    @property
    def busy_cpus(self) -> float:
        return self._cpu_seconds / self.seconds if self.seconds else 0

    @property
    def waiting_share(self) -> float:
        """The share of the time for which the unluckiest thread was ready, but had no CPU."""
        return min(1, self._waited_seconds / self.seconds) if self.seconds else 0


def _waits() -> dict[str, float]:
    """The seconds that each thread has spent on a run queue. Empty where Linux does not count."""
    found = {}
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # The thread has ended, or there are no such statistics.
            found[thread.name] = int((thread / "schedstat").read_bytes().split()[1]) / 1e9
    return found
