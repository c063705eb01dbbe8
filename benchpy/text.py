"""Users' text: reading it from a file, and showing it without letting it act."""

import sys
from pathlib import Path

from benchpy.errors import InputError

STANDARD_INPUT = "-"


def read_text(path: str, kind: str, most_bytes: int, whole_lines: bool = False) -> str:
    """`kind` is what the messages call the file. `whole_lines` drops a last line without an end."""
    too_large = InputError(f"the {kind} is larger than the limit of {most_bytes >> 20} MiB")
    try:
        if path == STANDARD_INPUT:
            data = sys.stdin.buffer.read(most_bytes + 1)
        elif Path(path).stat().st_size > most_bytes:
            raise too_large
        else:
            with Path(path).open("rb") as file:
                data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read the {kind}: {error.strerror}") from error
    if len(data) > most_bytes:
        raise too_large
    if whole_lines:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
    if b"\0" in data:
        raise InputError(f"the {kind} is binary or UTF-16; save it as UTF-8 text")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} of the {kind} is not UTF-8 text") from error


def printable(text: str) -> str:
    """With control characters spelt out: a terminal would obey them, and XML cannot hold them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))
