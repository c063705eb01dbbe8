"""A case: a problem with the settings that were in force for it, and its REPRO text."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from benchpy.drivers.base.problem import Problem
from benchpy.grammar.options import option_words
from benchpy.syntax.settings import Globals, Measurement, Selection


class Settings(NamedTuple):
    measurement: Measurement = Measurement()
    globals: Globals = Globals()
    selection: Selection = Selection()

    def impl_filter(self) -> tuple[str, tuple[str, ...]]:
        """Return the implementation filter in force, and its names, which are empty if none is."""
        filters = {
            "global-impl": self.globals.global_impl,
            "global-skip-impl": self.globals.global_skip_impl,
            "impl": self.selection.impl,
            "skip-impl": self.selection.skip_impl,
        }
        return next((each for each in filters.items() if each[1]), ("skip-impl", ()))


@dataclass(frozen=True)
class Case:
    number: int
    problem: Problem
    settings: Settings
    # The fraction of the input that is done once this case is.
    progress: float = 0.0

    @cached_property
    def words(self) -> list[str]:
        """The REPRO text, starting at the driver."""
        settings = self.settings.globals
        *options, descriptor = self.problem.words(settings.canonical)
        name, parts = self.settings.impl_filter()
        impl = [f"--{name}={','.join(parts)}"] if parts else []
        return [options[0], *_words(settings), *options[1:], *impl, descriptor]

    @property
    def mode_words(self) -> tuple[str, ...]:
        """The REPRO text before the driver. As in benchdnn, `--mode=C` is left out."""
        return tuple(word for word in _words(self.settings.measurement) if word != "--mode=C")

    def matches(self, *more_words: str) -> bool:
        """Whether `--match` keeps it."""
        pattern = self.settings.selection.match
        return not pattern or bool(
            re.search(pattern, " ".join([*self.mode_words, *self.words, *more_words]))
        )

    @property
    def key(self) -> str:
        """The key that matches this case between runs. `--canonical` does not change it."""
        if self.settings.globals.canonical:
            brief = replace(self.settings.globals, canonical=False)
            return replace(self, settings=self.settings._replace(globals=brief)).key
        return " ".join(self.words).removeprefix("--")


@lru_cache(maxsize=16)
def _words(settings: Globals | Measurement) -> tuple[str, ...]:
    return tuple(option_words(settings))
