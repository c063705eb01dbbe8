"""Generated cases, and shrinking one that fails."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from random import Random
from time import monotonic
from typing import NamedTuple

from benchpy.backend_names import is_users_file
from benchpy.backends.plain.declaration import Declaration
from benchpy.backends.plain.support import Support
from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.drivers.base.skipping import INVALID_CASE, skip_reason
from benchpy.errors import InputError, OpError
from benchpy.grammar.options import options_of
from benchpy.harness.declared_options import fitted
from benchpy.harness.process.messages import Greeting
from benchpy.syntax import legacy
from benchpy.syntax.case import Case
from benchpy.syntax.drivers import LACKING, LACKING_DRIVERS, drivers_with, op_files
from benchpy.syntax.job import Job

# This many draws in a row without a new valid case mean that the options leave none.
_MOST_MISSES = 2000
_LONGEST_SHRINKING = 180.0
_TYPE_OPTIONS = ("dt", "sdt", "ddt", "cfg")
_EXTRA_OPTIONS = ("bia_dt", "grouped", "scaling", "oflag", "attr_rounding_mode")


class Drawn(NamedTuple):
    case: Case
    choices: Mapping[str, int]


class Fuzzer:
    """`words` name one driver. Options of that driver among them hold for every case."""

    def __init__(self, words: Sequence[str], mixed: bool | None = None) -> None:
        """`mixed` draws types and attributes too; by default, unless a user's file is run."""
        known = drivers_with(op_files(words))
        drivers = [known[word[2:]] for word in words if word[2:] in known and word[:2] == "--"]
        lacking = [word for word in words if word.removeprefix("--") in LACKING_DRIVERS]
        if lacking and not drivers:
            raise InputError(f"{lacking[0]}: {LACKING}")
        if len(drivers) != 1:
            raise InputError(f"fuzz needs one driver: {', '.join(f'--{each}' for each in known)}")
        for word in words:
            if not word.startswith("-") or word == "-" or word.startswith("--batch"):
                raise InputError(f"{word!r}: fuzz makes its own problems, and takes only options")
        self._driver, self._words = drivers[0], words
        self._mixed, self._is_plain = bool(mixed), mixed is False
        # What the kernels declare, and why they declined the draws that they did.
        self._supports: list[Support] = []
        self.declined = Counter[str]()
        self.job = self._first_job()
        if mixed is None:
            self._mixed = not any(map(is_users_file, self.job.options.backend))

    def keep_to_declared(self, greetings: Sequence[Greeting]) -> None:
        """Draw only what the users' files declare, if each of them does so for this driver."""
        files = [each.declarations.get(self._driver.driver, ()) for each in greetings]
        if not files or not all(files):
            return
        # The worker reports a mistake in a declaration, with its line, at the first case.
        with suppress(InputError):
            self._supports = [Support(self._driver, Declaration(*d)) for f in files for d in f]
            self._mixed = not self._is_plain

    def cases(self, seed: int) -> Iterator[Drawn]:
        """Each is valid and new, and they depend on the seed alone."""
        rng, seen, misses = Random(seed), set[str](), 0
        while misses < _MOST_MISSES:
            drawn, misses = self._draw(FuzzChoices(rng)), misses + 1
            if drawn and drawn.case.key not in seen:
                seen.add(drawn.case.key)
                misses = 0
                yield drawn

    def shrink(self, drawn: Drawn, fails: Callable[[Case], bool]) -> Case:
        """Lower one choice at a time, as far as the case still fails, until none gives way."""
        tried, deadline = {drawn.case.key}, monotonic() + _LONGEST_SHRINKING

        def lowered(name: str, number: int) -> bool:
            nonlocal drawn
            smaller = self._draw(FuzzChoices(given={**drawn.choices, name: number}))
            if not smaller or smaller.case.key in tried or monotonic() > deadline:
                return False
            tried.add(smaller.case.key)
            if failed := fails(smaller.case):
                drawn = smaller
            return failed

        before = None
        while drawn is not before:
            before = drawn
            for name in before.choices:
                while any(lowered(name, each) for each in _below(drawn.choices.get(name, 0))):
                    pass
        return drawn.case

    def _first_job(self) -> Job:
        """Options may suit only some shapes, as a tag does. Those that suit none are a mistake."""
        rng = Random(0)
        for _ in range(100):
            try:
                return self._job(FuzzChoices(rng))
            except OpError:
                raise
            except InputError:
                continue
        return self._job(FuzzChoices())

    def _job(self, choices: FuzzChoices) -> Job:
        options, descriptor = self._driver.sample(choices)
        if self._supports:
            options = fitted(options, choices.pick("kernel", self._supports), choices)
        options = options if self._mixed else _plain(self._driver.driver, options)
        given = {name for word in self._words for name in self._options_set_by(word)}
        words = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
        drawn = [word for word in words if word.partition("=")[0] not in given]
        return Job([*self._words, *drawn, descriptor], mode="C")

    def _options_set_by(self, word: str) -> list[str]:
        """For softmax and reorder, --dt and --tag stand for other options."""
        name, _, text = word.removeprefix("--").partition("=")
        options = options_of(self._driver)
        if name in ("dt", "tag") and name not in options:
            return [
                f"--{each}" for each in legacy.modernise(self._driver.driver, options, name, text)
            ]
        return [f"--{name.replace('_', '-')}"]

    def _is_declared(self, case: Case) -> bool:
        reasons = [
            each.why_not(case.problem) or skip_reason(case.problem) for each in self._supports
        ]
        if all(reasons):
            self.declined[reasons[0]] += 1
        return not all(reasons)

    def _draw(self, choices: FuzzChoices) -> Drawn | None:
        try:
            cases = list(self._job(choices).cases(sharded=False))
        except OpError:
            raise
        except InputError:
            return None
        valid = [case for case in cases if skip_reason(case.problem) != INVALID_CASE]
        if self._supports:
            valid = list(filter(self._is_declared, valid))
        return Drawn(choices.pick("alternative", valid), choices.made) if valid else None


def _plain(driver: str, options: Mapping[str, object]) -> Mapping[str, object]:
    """In f32 and without attributes, unless converting is all that the driver does."""
    kept = {name: value for name, value in options.items() if not name.startswith(_EXTRA_OPTIONS)}
    if driver == "reorder":
        return kept
    return {
        name: re.sub(r"\w+", "f32", str(value)) if name in _TYPE_OPTIONS else value
        for name, value in kept.items()
        if not name.startswith("attr_")
    }


def _below(number: int) -> list[int]:
    """The smallest first. Steps of a vector's width keep a ragged tail as it is."""
    candidates = {
        0,
        1,
        2,
        number % 8,
        number % 16,
        number // 2,
        number - 16,
        number - 8,
        number - 1,
    }
    return sorted(each for each in candidates if 0 <= each < number)
