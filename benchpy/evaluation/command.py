"""The words of `benchpy eval`. A worker reads a problem's words with this too."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from typing import Any, Protocol

from benchpy.drivers.foreign.problem import ForeignProblem
from benchpy.errors import InputError, quoted
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import options_of
from benchpy.grammar.values import choice, integer
from benchpy.syntax.overrides import name_of
from benchpy.tensors.dtypes import FLOATS

_ATTRIBUTES = ("attr-acc-mode", "attr-fpmath", "attr-deterministic")
_OWN = ("set", "max-elements", "dt", "workloads", "workload", *_ATTRIBUTES)


class ProblemFile(Protocol):
    path: str
    # What `--set` may give.
    sizes: dict[str, Any]

    def problems(
        self, given: dict[str, Any], most: int | None, dt: str, attributes: Attributes
    ) -> list[ForeignProblem]:
        """One for each workload, with these sizes, and no input over `most` elements if it can."""


@dataclass
class Command:
    paths: list[str] = field(default_factory=list)
    sizes: dict[str, Any] = field(default_factory=dict)
    most_elements: int | None = None
    dt: str = ""
    workloads: str = ""
    workload: str = ""
    # These problems are defined by their reference as it runs.
    attributes: Attributes = field(default_factory=lambda: Attributes(acc_mode="relaxed"))
    # The options of a run.
    others: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, words: Sequence[str]) -> "Command":
        found = cls()
        for word in words:
            if not word.startswith("-"):
                found.paths.append(word)
            elif (name := name_of(word)) not in _OWN:
                found.others.append(word)
            else:
                try:
                    found._set(name, word.partition("=")[2])
                except InputError as error:
                    raise InputError(f"{quoted(word)}: {error}") from None
        return found

    def file(self, path: str) -> ProblemFile:
        """Raises InputError if it is malformed, or if an option does not apply to its format."""
        try:
            import_module("torch")
        except (ImportError, OSError) as error:
            raise InputError(f"PyTorch was not found ({error}); run `pip install torch`") from None
        if not path.lower().endswith(".py"):
            from benchpy.drivers.foreign.workloads import DefinitionFile

            if self.dt:
                raise InputError(f"--dt: {path} gives each tensor its type")
            return DefinitionFile(path, self.workloads, self.workload)
        from benchpy.drivers.foreign.kernelbench import ModelFile

        if self.workloads or self.workload:
            raise InputError(f"{path} is a problem of KernelBench, which has no workloads")
        return ModelFile(path)

    def problems(self, file: ProblemFile) -> list[ForeignProblem]:
        return file.problems(self.sizes, self.most_elements, self.dt or "f32", self.attributes)

    def _set(self, name: str, text: str) -> None:
        if not text:
            raise InputError(f"this option needs a value after an equals sign: --{name}=...")
        if name == "set":
            size, _, value = text.partition("=")
            try:
                self.sizes[size] = ast.literal_eval(value)
            except (SyntaxError, ValueError, MemoryError, RecursionError):
                raise InputError("expected NAME=VALUE, such as batch_size=8") from None
        elif name == "max-elements":
            self.most_elements = integer(1).read(text)
        elif name == "dt":
            self.dt = choice(*FLOATS).read(text)
        elif option := options_of(Attributes).get(name):
            self.attributes = replace(self.attributes, **{option.field: option.read_one(text)})
        else:
            setattr(self, name, text)


@lru_cache(maxsize=1)
def read_problem(words: tuple[str, ...]) -> ForeignProblem:
    """The inverse of `ForeignProblem.words`."""
    command = Command.read(words[1:])
    return command.problems(command.file(command.paths[0]))[0]
