"""The floating-point environment of this thread: its rounding mode and its handling of denormals.

A kernel that changes it would change the reference too. A worker imports this module before it
loads a back end, so what it saves here is the default environment.
"""

import ctypes
import sys

_libc = ctypes.CDLL(None)
# Larger than any C library's fenv_t.
_DEFAULT = ctypes.create_string_buffer(256)
_libc.fegetenv(_DEFAULT)


def restore() -> str:
    """Go back to the default environment. Return what had changed; empty if nothing had."""
    if change := _change(1.0, sys.float_info.min):
        _libc.fesetenv(_DEFAULT)
    return change


def _change(one: float, smallest_normal: float) -> str:
    """Arithmetic tells, whereas fegetround does not see a change of x86's vector unit alone."""
    if one + smallest_normal != one or one - smallest_normal != one:
        return "another rounding mode set"
    return "denormals flushed to zero" if smallest_normal / 2 == 0 else ""
