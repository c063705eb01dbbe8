"""Reads arguments as benchdnn does: options stay in force, and apply to each later descriptor."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from benchpy.drivers import DRIVERS
from benchpy.drivers.base.problem import Problem, Shape
from benchpy.errors import InputError, suggestion
from benchpy.grammar.options import options_of
from benchpy.syntax import legacy
from benchpy.syntax.batch import BatchFile, BatchFiles, Word, bundled_names
from benchpy.syntax.case import Settings
from benchpy.syntax.drivers import (
    BARE_OPTIONS,
    LACKING,
    LACKING_DRIVERS,
    PLAIN_OPTIONS,
    SHARED_OPTIONS,
    drivers_with,
    op_files,
)
from benchpy.syntax.expansion import Alternatives, expand, validate
from benchpy.syntax.settings import Measurement, RunOptions, Selection

DEEPEST_NESTING = 64
MOST_INCLUSIONS = 100_000
MOST_BATCH_TEXT = 512 << 20
LONGEST_WORD = 1 << 16
MOST_SEARCHED_FOLDERS = 30

# Options that exclude each other: setting the key clears the value.
_EXCLUDES = {"impl": "skip_impl", "skip_impl": "impl"}
_EXCLUDES |= {f"global_{name}": f"global_{other}" for name, other in _EXCLUDES.items()}


class Group(NamedTuple):
    """One descriptor with its options. It expands to a case per combination of their values."""

    word: Word
    driver: type[Problem]
    shape: Shape
    alternatives: Alternatives
    settings: Settings

    @property
    def size(self) -> int:
        return prod(map(len, self.alternatives.values())) * self.settings.globals.repeats_per_prb

    def problems(self) -> Iterator[Problem]:
        return expand(self.driver, self.shape, self.alternatives)

    def validate(self) -> None:
        validate(self.driver, self.shape, self.alternatives, is_in_file=bool(self.word.file))


class Reader:
    """One pass over a command line and the batch files that it names."""

    def __init__(self, files: BatchFiles, mode: str = "") -> None:
        self.run_options = RunOptions()
        self._files = files
        self._drivers = DRIVERS
        self._settings = Settings(Measurement(mode))
        self._driver: type[Problem] | None = None
        self._alternatives: Alternatives = {}
        self._folders: list[str] = []
        self._open_files: dict[str, str] = {}
        self._inclusions = 0
        self._batch_text = 0
        # These track command-line arguments that no problem has followed yet, to report them as
        # errors.
        self._waiting: Word | None = None
        self._waiting_for_driver: Word | None = None
        self._last_file_argument: Word | None = None

    def groups(self, arguments: Sequence[str]) -> Iterator[Group]:
        self._load_ops(op_files(arguments))
        yield from self._read(Word(text, "", number) for number, text in enumerate(arguments, 1))
        if word := self._waiting:
            if word is self._last_file_argument:
                raise word.error("this batch file names no problem")
            raise word.error("no problem follows; options apply to the problems after them")

    def settings_after(self, options: Sequence[str]) -> Settings:
        list(self._read(Word(text, "", number) for number, text in enumerate(options, 1)))
        return self._settings

    def _load_ops(self, files: Sequence[str]) -> None:
        """Unlike other options, --ops adds to what earlier ones gave."""
        files = tuple(dict.fromkeys([*self.run_options.ops, *files]))
        if files != self.run_options.ops:
            self._drivers = drivers_with(files)
            self.run_options = replace(self.run_options, ops=files)

    def _read(self, words: Iterable[Word]) -> Iterator[Group]:
        for word in words:
            try:
                found = self._interpret(word)
            except InputError as error:
                raise word.error(error) from None
            if isinstance(found, Group):
                self._waiting = self._waiting_for_driver = None
                yield found
            elif found:
                yield from self._read_file(found)

    def _read_file(self, file: BatchFile) -> Iterator[Group]:
        """The options of a user's file stay in force after it, but those of a bundled file end."""
        driver, folders = self._driver, self._folders
        alternatives, settings = self._alternatives, self._settings
        yield from self._read(file.words())
        self._open_files.popitem()
        if file.is_bundled:
            self._driver, self._folders = driver, folders
            self._alternatives, self._settings = alternatives, settings

    def _interpret(self, word: Word) -> Group | BatchFile | None:
        """Return a Group for a descriptor, the file that a name stands for, or None."""
        text = word.text
        if len(text) > LONGEST_WORD:
            raise InputError(f"longer than the limit of {LONGEST_WORD} characters")
        if not text.isprintable() or not text:
            raise InputError("an empty word" if not text else "it holds an unprintable character")
        if verbosity := re.fullmatch("-v([0-9]+)", text):
            text = f"--verbose={verbosity[1]}"
        if text == "-" or not text.startswith("-"):
            return self._bare_word(word)
        name, equals, value = text.removeprefix("--").partition("=")
        if name == "batch" and equals:
            return self._include(word, self._find(value) or self._fail_missing(value))
        if name == "ops" and value:
            self._load_ops(op_files([text]))
        elif name in self._drivers and not equals:
            self._choose_driver(word, self._drivers[name])
        elif text == "--reset":
            self._reset()
        elif name in BARE_OPTIONS and not equals:
            self._set(word, name, "true")
        else:
            self._set(word, name, value if equals else None)
        return None

    def _bare_word(self, word: Word) -> Group | BatchFile:
        if path := self._find(word.text):
            return self._include(word, path)
        if not _starts_like_descriptor(word.text, self._driver):
            self._fail_missing(word.text, "neither a descriptor nor a batch file")
        if not self._driver:
            raise InputError(f"no driver is chosen yet; put {_DRIVER_WORDS} first")
        shape = _read_shape(self._driver, word.text)
        return Group(word, self._driver, shape, legacy.resolved(self._alternatives), self._settings)

    def _find(self, name: str) -> str | None:
        beside_includer = list(self._open_files.values())[-1:]
        folders = dict.fromkeys(filter(None, [*beside_includer, *self._folders]))
        return self._files.find(name, folders, self._driver.driver if self._driver else "")

    def _fail_missing(self, name: str, cause: str = "no such batch file") -> Any:
        if os.path.isdir(name):  # noqa: PTH112 - pathlib raises for too long a name.
            raise InputError("this is a folder, not a batch file")
        if not self._driver:
            raise InputError(f"{cause}; bundled files are found after {_DRIVER_WORDS}")
        raise InputError(cause + suggestion(Path(name).name, bundled_names(self._driver.driver)))

    def _include(self, word: Word, path: str) -> BatchFile:
        file = self._files.read(path)
        if file.identity in self._open_files:
            raise InputError(f"the batch file {path} includes itself")
        if len(self._open_files) == DEEPEST_NESTING:
            raise InputError(f"batch files nest deeper than the limit of {DEEPEST_NESTING}")
        self._inclusions += 1
        self._batch_text += len(file.text)
        if self._inclusions > MOST_INCLUSIONS:
            raise InputError(
                f"batch files are included more than the limit of {MOST_INCLUSIONS:,} times"
            )
        if self._batch_text > MOST_BATCH_TEXT:
            raise InputError(
                f"batch files add up to more than the limit of {MOST_BATCH_TEXT >> 20} MiB"
            )
        folder = path.rpartition("/")[0]
        if folder not in self._folders and len(self._folders) < MOST_SEARCHED_FOLDERS:
            self._folders.append(folder)
        self._open_files[file.identity] = folder
        if self._waiting and not word.file:
            self._waiting = self._last_file_argument = word
        return file

    def _choose_driver(self, word: Word, driver: type[Problem]) -> None:
        if lost := self._waiting_for_driver:
            raise InputError(f"this resets {lost.text} (argument {lost.line}) before any problem")
        self._driver = driver
        self._folders = []  # Drivers use the same file names, such as alexnet.
        self._reset()
        self._wait(word)

    def _reset(self) -> None:
        self._alternatives = {}
        self._settings = self._settings._replace(selection=Selection())
        self._waiting_for_driver = None

    def _wait(self, word: Word, for_driver: bool = False) -> None:
        if not word.file:
            self._waiting = word
            self._waiting_for_driver = word if for_driver else self._waiting_for_driver

    def _set(self, word: Word, name: str, text: str | None) -> None:
        driver_options = options_of(self._driver) if self._driver else {}
        driver = self._driver.driver if self._driver else ""
        # benchdnn has underscores in a few names, and an op's options may be typed as declared.
        name = next(
            (n for n in driver_options if n.replace("_", "-") == name.replace("_", "-")), name
        )
        if name not in driver_options and (
            today := legacy.modernise(driver, driver_options, name, text)
        ):
            for modern, value in today.items():
                is_text = isinstance(value, str) and modern in driver_options
                values = driver_options[modern].read_list(str(value)) if is_text else (value,)
                self._alternatives = {**self._alternatives, modern: values}
            self._wait(word, for_driver=True)
            return
        if name not in driver_options and name not in SHARED_OPTIONS:
            raise self._unknown_option(word, name)
        if text is None:
            raise InputError(f"this option needs a value after an equals sign: --{name}=...")
        if name in driver_options:
            self._alternatives = {**self._alternatives, name: driver_options[name].read_list(text)}
            self._wait(word, for_driver=True)
        elif name in options_of(RunOptions):
            self.run_options = _updated(self.run_options, name, text)
        else:
            self._settings = Settings(*(_updated(each, name, text) for each in self._settings))
            self._wait(word, for_driver=name in options_of(Selection))

    def _unknown_option(self, word: Word, name: str) -> InputError:
        if name in LACKING_DRIVERS:
            return InputError(LACKING)
        owners = [f"--{each.driver}" for each in self._drivers.values() if name in options_of(each)]
        if owners and not self._driver:
            return InputError(f"this option must come after a driver: {', '.join(owners)}")
        if owners and self._driver:
            own = [f"--{each}" for each in options_of(self._driver) if each != name]
            hint = suggestion(f"--{name}", own)
            return InputError(f"--{self._driver.driver} has no such option{hint}")
        drivers = [self._driver] if self._driver else self._drivers.values()
        known = [*SHARED_OPTIONS, *PLAIN_OPTIONS, *self._drivers]
        known += [each for driver in drivers for each in options_of(driver)]
        if name in known:
            return InputError(f"write it as --{name}{'=FILE' if name == 'batch' else ''}")
        hint = suggestion(name.lstrip("-"), known).replace("mean ", "mean --")
        return InputError(f"unknown option{hint or '; see benchpy --help'}")


_DRIVER_WORDS = "one of " + ", ".join(f"--{name}" for name in DRIVERS)


def _updated(record: Any, name: str, text: str) -> Any:
    """Return the record with one option set, or unchanged if it has no such option."""
    declared = options_of(record.__class__).get(name)
    if not declared:
        return record
    cleared = {_EXCLUDES[declared.field]: ()} if declared.field in _EXCLUDES else {}
    return replace(record, **{declared.field: declared.read_one(text)}, **cleared)


def _starts_like_descriptor(text: str, driver: type[Problem] | None) -> bool:
    """Tell `ic3ih8kh` (a faulty descriptor) from `vgg19` and `a/b` (missing files)."""
    keys = "|".join(["[a-z]{1,2}", *(driver.descriptor_keys if driver else ())])
    return bool(re.match(f"({keys})-?[0-9]|[a-z]+[0-9]+[a-z]+[0-9]|_|[0-9]", text, re.I))


@lru_cache(maxsize=4096)
def _read_shape(driver: type[Problem], text: str) -> Shape:
    return driver.read_shape(text)
