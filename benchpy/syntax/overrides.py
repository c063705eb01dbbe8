"""Driver options on the command lines of `net` and `replay`, which override a file's problems."""

from collections.abc import Sequence

from benchpy.drivers import DRIVERS
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, quoted
from benchpy.grammar.options import option_text, options_of
from benchpy.syntax import legacy
from benchpy.syntax.job import read_problem


def name_of(word: str) -> str:
    return word.removeprefix("--").partition("=")[0]


def split_command(words: Sequence[str], wanted: str, hint: str) -> tuple[str, list[str], list[str]]:
    """Split a command into its one file name, the driver options, and the other options."""
    names = [word for word in words if word == "-" or not word.startswith("-")]
    if len(names) != 1:
        many = f"{wanted}, not {len(names)}; an option takes its value after an equals sign"
        raise InputError(many if names else f"{wanted}; {hint}")
    for word in (
        each for each in words if each[:2] == "--" and name_of(each) in ("batch", *DRIVERS)
    ):
        raise InputError(f"{quoted(word)}: the problems come from {quoted(names[0])} alone")
    known = {name for each in DRIVERS.values() for name in options_of(each)}
    overrides = [each for each in words if each[:2] == "--" and name_of(each) in known]
    return names[0], overrides, [each for each in words if each not in (*names, *overrides)]


def overridden(problems: Sequence[Problem], word: str) -> list[Problem]:
    """Set an option in every problem that accepts its value. Raise InputError if none does."""
    changed, refusals = list(problems), list[str]()
    places = [n for n, each in enumerate(problems) if _takes(each, word)]
    for number in places:
        *options, descriptor = problems[number].words()
        # FWD_B implies a bias, which the problem must keep when it becomes FWD_I or FWD_D.
        was_biased = option_text(problems[number], "dir") == "FWD_B"
        if was_biased and word.upper() in ("--DIR=FWD_I", "--DIR=FWD_D"):
            options.append("--bia-dt=f32")
        try:
            changed[number] = read_problem([*options, word, descriptor], validates=True)
        except InputError as error:
            refusals.append(str(error))
    if len(refusals) == len(places):
        raise InputError(refusals[0] if refusals else f"{quoted(word)}: no problem has that option")
    return changed


def _takes(problem: Problem, word: str) -> bool:
    options, name = options_of(type(problem)), name_of(word)
    return name in options or (
        name == "dt" and bool(legacy.modernise(problem.driver, options, name, ""))
    )
