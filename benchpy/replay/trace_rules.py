"""What a translation of a PyTorch operator works with, and how it is listed."""

from collections.abc import Callable, Iterable

from benchpy.drivers.base.problem import Problem
from benchpy.replay.operations import Builder
from benchpy.replay.trace_arguments import Arguments

Rule = Callable[["Operator"], Problem | list[Problem]]


class Operator(Builder):
    """One call. `dtype` is the type of the trace's floats so far, for lists of tensors."""

    def __init__(self, name: str, arguments: Arguments, dtype: str) -> None:
        self.name, self.given, self.dtype = plain_name(name), arguments, dtype
        super().__init__(arguments.notes)
        # A backward operator takes the gradient of the result first, and then the usual arguments.
        self.first = int("_backward" in self.name)
        self.direction = "BWD_D" if self.first else "FWD_D"
        arguments.implied(*range(self.first))

    def flags(self, **positions: int) -> str:
        """The letters whose tensors are given."""
        return "".join(letter for letter, at in positions.items() if self.given.optional(at))


class Rules(dict[str, Rule]):
    def of(self, *names: str | Iterable[str]) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for each in names:
                self.update(dict.fromkeys([each] if isinstance(each, str) else each, rule))
            return rule

        return register


def plain_name(name: str) -> str:
    """An operator in place does the same work."""
    return name.removeprefix("aten::").removesuffix("_")


def with_backward(*names: str) -> list[str]:
    return [*names, *(f"{each}_backward" for each in names)]
