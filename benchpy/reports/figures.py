"""Numbers as they are shown to people."""

from math import floor, log10


def rate(value: float) -> str:
    """Format GFLOPS or GB/s with one decimal, or more if a small rate needs them."""
    return _positional(value, digits=2, fewest_decimals=1)


def call_ms(value: float) -> str:
    return _positional(value, digits=3, fewest_decimals=0)


def threads(count: int | str) -> str:
    return "1 thread" if str(count) == "1" else f"{count} threads"


def _positional(value: float, digits: int, fewest_decimals: int) -> str:
    """Give at least `digits` significant digits, and no exponent, which scripts do not expect."""
    decimals = digits - 1 - floor(log10(value)) if value else 0
    return f"{value:.{max(decimals, fewest_decimals)}f}"
