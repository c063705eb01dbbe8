"""A whole command line. A first pass validates it, and a second expands it case by case."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count

from benchpy.backend_names import users_file
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, OpError, quoted, suggestion
from benchpy.grammar.options import option_words
from benchpy.syntax.batch import BatchFiles
from benchpy.syntax.case import Case, Settings
from benchpy.syntax.drivers import SHARED_OPTIONS
from benchpy.syntax.extent import Extent
from benchpy.syntax.reader import Group, Reader
from benchpy.syntax.settings import RunOptions

MOST_CASES = 20_000_000


class Job:
    """A validated command line. It keeps only the text, and generates the cases on demand."""

    def __init__(self, arguments: Sequence[str], mode: str = "", source: str = "") -> None:
        """Validate the arguments, and raise InputError for any mistake.

        `mode` applies until the arguments set another. Give `source` if the arguments were
        generated from that file; they are then never taken for names of batch files.
        """
        self._arguments, self._mode, self._source = arguments, mode, source
        self.files = _NoFiles() if source else BatchFiles()
        self.only_lists = True
        self.engines: set[str] = set()
        # The highest `--start`.
        self.start = 0
        self._size = 0
        reader = Reader(self.files, mode)
        for group in reader.groups(arguments):
            self._size += group.size
            self.only_lists &= group.settings.measurement.mode == "L"
            self.engines.add(group.settings.globals.engine)
            self.start = max(self.start, group.settings.globals.start)
            try:
                if self._size > MOST_CASES:
                    raise InputError(f"the input expands past the limit of {MOST_CASES:,} cases")
                group.validate()
            except OpError:
                raise
            except InputError as error:
                raise group.word.error(error) from None
        if not self._size:
            raise InputError("the input names no problem; see benchpy --help")
        self.options = reader.run_options

    def input_files(self) -> list[str]:
        return [
            *([self._source] if self._source else self.files.paths()),
            *(part for each in self.options.backend for part in users_file(each) if part),
            *self.options.ops,
        ]

    def extent(self) -> Extent:
        total, parts = sum(map(_count, self.groups())), self.options.shard[1]
        sizes = {n + 1: len(range(n, total, parts)) for n in range(min(total, parts))}
        return Extent.of(self.options, map(_description, self.groups()), sizes)

    def groups(self) -> Iterator[Group]:
        return Reader(self.files, self._mode).groups(self._arguments)

    def cases(self, sharded: bool = True) -> Iterator[Case]:
        """Yield the cases that `--match` and `--shard` keep, numbered as in the unsharded run."""
        part, parts = self.options.shard if sharded else (1, 1)
        positions = count(1)
        number = 0
        for group in self.groups():
            for problem in group.problems():
                for _ in range(group.settings.globals.repeats_per_prb):
                    case = Case(number, problem, group.settings, next(positions) / self._size)
                    if not case.matches():
                        continue
                    if number % parts == part - 1:
                        yield case
                    number += 1


def _count(group: Group) -> int:
    """The cases that `--match` keeps. Expanding them takes long, and is seldom needed."""
    if not group.settings.selection.match and group.driver.idle_options is Problem.idle_options:
        return group.size
    kept = sum(Case(0, problem, group.settings).matches() for problem in group.problems())
    return kept * group.settings.globals.repeats_per_prb


def _description(group: Group) -> object:
    """All that decides which cases a group has, and how they run."""
    measurement, settings, selection = group.settings
    words = [*option_words(measurement), *option_words(settings)]
    chosen = words, group.settings.impl_filter(), selection.match, settings.repeats_per_prb
    return group.driver.driver, str(group.shape), sorted(group.alternatives.items()), chosen


def read_problem(words: Sequence[str], validates: bool = False) -> Problem:
    """Parse one problem: the inverse of `Problem.words`. Errors omit the argument's number."""
    try:
        (group,) = Reader(_NoFiles()).groups(words)
        for name in (name for name, values in group.alternatives.items() if values[1:]):
            raise InputError(f"--{name} lists several values, where one problem is wanted")
        if validates:
            group.validate()
    except InputError as error:
        raise InputError(re.sub("^argument [0-9]+: ", "", str(error))) from None
    (problem,) = group.problems()
    return problem


def read_options(words: Sequence[str], refused: Collection[str]) -> tuple[RunOptions, Settings]:
    """The options of a run that has its problems from elsewhere."""
    for word in words:
        name = word.removeprefix("--").partition("=")[0]
        if name in refused or not (name in SHARED_OPTIONS or re.fullmatch("-v[0-9]+", word)):
            hint = suggestion(f"--{name}", (f"--{each}" for each in SHARED_OPTIONS - {*refused}))
            raise InputError(f"{quoted(word)}: this command has no such option{hint}")
    reader = Reader(_NoFiles())
    try:
        settings = reader.settings_after(words)
    except InputError as error:
        raise InputError(re.sub("^argument [0-9]+: ", "", str(error))) from None
    return reader.run_options, settings


class _NoFiles(BatchFiles):
    """Finds no batch files, so a generated descriptor is never mistaken for a file's name."""

    def find(self, *_: object) -> None:
        return None
