"""The drivers that a command knows: the bundled ones, and the ops of its `--ops` files."""

from collections.abc import Iterable, Sequence
from typing import Any

from benchpy.drivers import DRIVERS
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, OpError, quoted
from benchpy.grammar.options import options_of
from benchpy.syntax.case import Settings
from benchpy.syntax.settings import RunOptions

Drivers = dict[str, type[Problem]]

# Drivers that only benchdnn has.
LACKING_DRIVERS = ("brgemm", "graph", "self", "zeropad")
LACKING = f"benchpy lacks this driver of benchdnn; it has {', '.join(DRIVERS)}"
PLAIN_OPTIONS = ("batch", "reset", "help")
# Without a value, these are true.
BARE_OPTIONS = ("strict", "resume")
_SHARED_RECORDS: tuple[Any, ...] = (RunOptions(), *Settings())
# The options that belong to no driver.
SHARED_OPTIONS = {name for each in _SHARED_RECORDS for name in options_of(each.__class__)}


def op_files(words: Sequence[str]) -> tuple[str, ...]:
    """The files of every `--ops` among some words, wherever it stands."""
    lists = (word.removeprefix("--ops=") for word in words if word.startswith("--ops="))
    return tuple(dict.fromkeys(file for each in lists for file in each.split(",") if file))


def drivers_with(files: Iterable[str]) -> Drivers:
    drivers = dict(DRIVERS)
    for file in files:
        from benchpy.drivers.ops.loading import load  # Few commands need it, and it takes a while.

        try:
            drivers |= load(file, drivers, [*SHARED_OPTIONS, *PLAIN_OPTIONS, "version"])
        except OpError:
            raise
        except InputError as error:
            raise InputError(f"--ops={quoted(file)}: {error}") from None
    return drivers
