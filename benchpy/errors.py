"""The two ways in which benchpy says no, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from traceback import format_exception, walk_tb

_LONGEST_QUOTE = 120


class InputError(ValueError):
    """A mistake in what the user typed or named. The command exits with 2."""


class OpError(InputError):
    """A mistake in a user's file of ops. The message starts with the file and the line."""


class Unsupported(Exception):
    """A valid problem that a back end does not run. The case is skipped with this reason."""


def quoted(text: object) -> str:
    """Quote a user's text for a message: on one line, and cut if it is very long."""
    text = str(text)
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


def users_traceback(error: BaseException) -> str:
    """From the first frame outside benchpy on; whole if there is none."""
    ours, frames = str(Path(__file__).parent) + "/", error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((ours, "<frozen importlib")):
        frames = frames.tb_next
    if not frames and not isinstance(error, SyntaxError):
        frames = error.__traceback__
    return "".join(format_exception(type(error), error, frames)).rstrip()


def is_from_users_code(error: BaseException) -> bool:
    """Whether the code that raised it, or that called the numpy function that did, is not ours."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    packages = [each.partition(".")[0] for each in modules]
    return [each for each in packages if each not in ("numpy", "scipy")][-1:] != ["benchpy"]


def suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return "; did you mean X?" for the nearest candidate, or nothing if none is near."""
    spellings = {candidate.lower(): candidate for candidate in candidates}
    nearest = get_close_matches(word[:_LONGEST_QUOTE].lower(), spellings, n=1)
    if not nearest:
        return ""
    found = spellings[nearest[0]]
    return f"; did you mean {found if found.isprintable() else quoted(found)}?"
