"""Fits mismatch rows to a terminal, which would otherwise break them inside a number."""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from textwrap import wrap

_MISMATCH = re.compile(r"\[ *[0-9]+\]\[\w+\]\[[0-9:]*\] ")


def fitted(notes: Iterable[str]) -> Iterator[str]:
    """Yield the notes' lines. A pipe gets them as they are."""
    width = shutil.get_terminal_size().columns
    for line in (line for note in notes for line in note.split("\n")):
        if sys.stdout.isatty() and len(line) > width and _MISMATCH.match(line):
            unpadded = re.sub(": +", ":", line)
            yield from wrap(unpadded, width, subsequent_indent=" " * 7, break_on_hyphens=False)
        else:
            yield line
