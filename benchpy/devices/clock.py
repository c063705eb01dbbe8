"""The clocks. A worker imports this before it loads a back end, which may patch the time module."""

from time import perf_counter, process_time

__all__ = ["perf_counter", "process_time"]
