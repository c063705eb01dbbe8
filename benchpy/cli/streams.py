"""Standard streams that were closed before the command started."""

import os
import sys

from benchpy.errors import InputError


def require_open() -> None:
    """Refuse a closed stdout, and put the null device in place of a closed stdin or stderr.

    Otherwise the next file to be opened would get that stream's number, in the workers too.
    """
    for number, name, mode in ((0, "stdin", "r"), (2, "stderr", "w")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, mode, errors="backslashreplace"))
    if sys.stdout is None:
        raise InputError("standard output is closed; to discard it, write > /dev/null")
