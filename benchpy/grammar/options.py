"""Options are declared as dataclass fields; parsing, printing and help derive from those."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, TypeVar

from benchpy.grammar.values import Grammar

T = TypeVar("T")


@dataclass(frozen=True)
class Option:
    name: str
    field: str
    grammar: Grammar[Any]
    default: Any
    help: str
    printed: bool
    always_printed: bool
    # Whether benchpy lacks the feature, so that any value but the default skips a case.
    is_lacking: bool = False

    def read_list(self, text: str) -> tuple[Any, ...]:
        """Read comma-separated alternatives. No text at all restores the default."""
        return tuple(map(self.grammar.read, text.split(","))) if text else (self.default,)

    def read_one(self, text: str) -> Any:
        return self.grammar.read(text) if text else self.default

    def word(self, value: Any) -> str:
        return f"--{self.name}={self.grammar.show(value)}"


@dataclass(frozen=True)
class SameAs:
    """Stands for an option's value, and means the value of another field in the same case."""

    field: str


def option(
    grammar: Grammar[T],
    default: T,
    help: str,
    name: str = "",
    printed: bool = True,
    always_printed: bool = False,
) -> T:
    """Declare a field that `--name=` sets. One that is not `printed` stays out of REPRO text."""
    declared = Option(name, "", grammar, default, help, printed, always_printed)
    return field(default=default, compare=printed, metadata={Option: declared})


def lacking_option(grammar: Grammar[T], default: T, meaning: str) -> T:
    """Declare a valid option of benchdnn whose feature benchpy lacks."""
    help = f"In benchdnn it {meaning}. benchpy lacks that, and skips the cases that ask for it."
    declared = Option("", "", grammar, default, help, True, False, is_lacking=True)
    return field(default=default, metadata={Option: declared})


def lacking_feature(record: Any) -> str:
    """Name the first option of a record that asks for what benchpy lacks, if any."""
    for each in _own_printed_options(record.__class__):
        if each.is_lacking and getattr(record, each.field) != each.default:
            return f"--{each.name}"
    return ""


@cache
def options_of(owner: type) -> dict[str, Option]:
    """A dataclass's options by name, in the order declared.

    A field whose metadata holds `{Option: SomeDataclass}` stands for all of that one's options.
    """
    found: dict[str, Option] = {}
    for each in fields(owner):
        declared = each.metadata.get(Option)
        if isinstance(declared, Option):
            name = declared.name or each.name.replace("_", "-")
            found[name] = replace(declared, name=name, field=each.name)
        elif declared:
            found |= options_of(declared)
    return found


def option_words(record: Any, defaults_too: bool = False) -> Iterator[str]:
    """Yield the arguments that set a record's printed options, without nested records'."""
    for each in _own_printed_options(record.__class__):
        value = getattr(record, each.field)
        if defaults_too or each.always_printed or value != each.default:
            yield each.word(value)


def option_text(record: Any, *names: str) -> str:
    """Join the values of the named options with colons. Skip those that the record lacks."""
    declared = filter(None, map(options_of(record.__class__).get, names))
    return ":".join(each.grammar.show(getattr(record, each.field)) for each in declared)


@cache
def _own_printed_options(owner: type) -> list[Option]:
    own = {each.name for each in fields(owner)}
    return [each for each in options_of(owner).values() if each.printed and each.field in own]
