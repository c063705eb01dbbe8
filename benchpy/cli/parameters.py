"""The options that `gate` and `compare` share."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_REPORTS = {
    "csv": "Write one row per case.",
    "json": "Write the same rows as JSON Lines.",
    "markdown": "Write a table for a pull request or a job summary.",
    "junit": "Write JUnit XML.",
}


def percent(text: str) -> float:
    """Parse a percentage, and return it as a fraction."""
    if not re.fullmatch(r"([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)%?", text):
        raise click.BadParameter(f"{text!r} is not a percentage, such as 5 or 2.5%")
    number = float(text.removesuffix("%"))
    if 0 < number < 1 and not text.endswith("%"):
        raise click.BadParameter(f"{text} could be {text}% or {number * 100:g}%; write the sign")
    return number / 100


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?s?", text) or not float(text.removesuffix("s")):
        raise click.BadParameter(f"{text!r} is not a number of seconds above 0")
    return float(text.removesuffix("s"))


def comparison_options(command: F) -> F:
    for name, help in reversed(_REPORTS.items()):
        command = click.option(f"--{name}", metavar="FILE", default="", help=help)(command)
    command = click.option(
        "--known-failures",
        metavar="FILE",
        default="",
        help="A report, or REPRO lines, whose failures are no regressions.",
    )(command)
    return click.option(
        "--threshold",
        type=percent,
        default="5%",
        show_default=True,
        help="The largest slowdown that is no regression.",
    )(command)
