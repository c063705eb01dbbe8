"""From the words of `benchpy net` to its layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, quoted, suggestion
from benchpy.grammar.options import options_of
from benchpy.grammar.values import integer
from benchpy.net.layers import Layer, Pass, passes, require_chain
from benchpy.syntax.batch import BatchFiles, bundled_names
from benchpy.syntax.case import Case
from benchpy.syntax.job import Job
from benchpy.syntax.overrides import name_of, overridden, split_command
from benchpy.syntax.reader import Group

MOST_LAYERS = 1000

_MODES = ("", "C", "P", "CP", "F", "S", "L")
# These options choose among separate problems, or prepare each call on its own.
_REFUSED = ("fill", "shard", "engine", "cold-cache", "match", "start", "repeats-per-prb")


class Net(NamedTuple):
    # The file's name, and the options that change its layers.
    words: list[str]
    job: Job
    layers: list[Layer]
    passes: list[Pass]
    # One for each pass.
    cases: list[Case]


def read_net(words: Sequence[str]) -> Net:
    """A driver's option among the words holds for every layer that can take it."""
    name, overrides, options = split_command(words, "net needs one FILE", _bundled())
    if not (path := BatchFiles().find(name, (), "net")):
        hint = suggestion(name, bundled_names("net")) or f"; {_bundled()}"
        raise InputError(f"{quoted(name)}: no such file{hint}")
    job = Job([*options, path])
    groups = _groups(job)
    problems = [_problem(group) for group in groups]
    for word in overrides:
        problems = _resized(problems, word) if name_of(word) == "mb" else overridden(problems, word)
    given = {name_of(word) for word in overrides}
    layers = [_layer(*each, given) for each in zip(problems, groups, strict=True)]
    require_chain(layers)
    found = passes(layers)
    measurement = groups[-1].settings.measurement
    settings = [each.settings._replace(measurement=measurement) for each in groups]
    cases = [
        Case(number, each.problem, settings[each.layer], (number + 1) / len(found))
        for number, each in enumerate(found)
    ]
    return Net([name, *overrides], job, layers, found, cases)


def _bundled() -> str:
    return f"the bundled ones are {', '.join(bundled_names('net'))}"


def _groups(job: Job) -> list[Group]:
    groups: list[Group] = []
    for group in job.groups():
        if len(groups) == MOST_LAYERS:
            raise group.word.error(f"more layers than the limit of {MOST_LAYERS:,}")
        if group.settings.measurement.mode not in _MODES:
            raise InputError(f"net has the modes {', '.join(_MODES[1:])} only")
        records: tuple[Any, ...] = (job.options, *group.settings)
        for record in records:
            for each in filter(None, map(options_of(record.__class__).get, _REFUSED)):
                if getattr(record, each.field) != each.default:
                    raise InputError(f"net takes no --{each.name}")
        groups.append(group)
    return groups


def _problem(group: Group) -> Problem:
    for name in (name for name, values in group.alternatives.items() if values[1:]):
        raise group.word.error(f"--{name} lists several values, but a layer is one problem")
    return next(group.problems())


def _resized(problems: list[Problem], word: str) -> list[Problem]:
    """Set the batch size of every layer, also where the driver has no --mb."""
    try:
        size = integer(1).read(word.partition("=")[2])
    except InputError as error:
        raise InputError(f"{quoted(word)}: {error}") from None
    return [replace(each, shape=each.shape.resized("mb", size)) for each in problems]


def _layer(problem: Problem, group: Group, overrides: set[str]) -> Layer:
    given = group.alternatives.keys() | overrides & options_of(group.driver).keys()
    src = problem.tensors().get("src")
    takes_any_layout = bool(src and src.layout) and not given & {"tag", "stag"}
    return Layer(problem, takes_any_layout, f"{group.word.file}:{group.word.line}")
