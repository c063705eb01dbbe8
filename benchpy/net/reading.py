"""From the words of `benchpy net` to its layers."""

from collections.abc import Sequence
from typing import NamedTuple

from benchpy.drivers import DRIVERS
from benchpy.drivers.problem import Problem
from benchpy.errors import InputError, quoted, suggestion
from benchpy.net.layers import Layer, Pass, passes, require_chain
from benchpy.syntax.batch import BatchFiles, bundled_names
from benchpy.syntax.case import Case
from benchpy.syntax.job import Job, file_and_options
from benchpy.syntax.options import options_of
from benchpy.syntax.reader import Group

MOST_LAYERS = 1000

_DRIVER_OPTIONS = {name for each in DRIVERS.values() for name in options_of(each)}
_MODES = ("", "C", "P", "CP", "F", "S", "L")
# They choose among separate problems, or prepare each call on its own.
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
    name, options = file_and_options(words, "net needs one FILE", _bundled())
    changes = [each for each in options if each[2:].partition("=")[0] in _DRIVER_OPTIONS]
    if not (path := BatchFiles().find(name, (), "net")):
        hint = suggestion(name, bundled_names("net")) or f"; {_bundled()}"
        raise InputError(f"{quoted(name)}: no such file{hint}")
    job = Job([*(each for each in options if each not in changes), f"--batch={path}"])
    groups = _groups(job)
    for word in changes:
        groups = _changed(groups, word)
    layers = [_layer(group) for group in groups]
    require_chain(layers)
    found = passes(layers)
    measurement = groups[-1].settings.measurement
    settings = [each.settings._replace(measurement=measurement) for each in groups]
    cases = [
        Case(number, each.problem, settings[each.layer], (number + 1) / len(found))
        for number, each in enumerate(found)
    ]
    return Net([name, *changes], job, layers, found, cases)


def _bundled() -> str:
    return f"the bundled ones are {', '.join(bundled_names('net'))}"


def _groups(job: Job) -> list[Group]:
    groups: list[Group] = []
    for group in job.groups():
        if len(groups) == MOST_LAYERS:
            raise group.word.error(f"more layers than the limit of {MOST_LAYERS:,}")
        if group.settings.measurement.mode not in _MODES:
            raise InputError(f"net has the modes {', '.join(_MODES[1:])} only")
        for record in (job.options, *group.settings):
            for each in filter(None, map(options_of(type(record)).get, _REFUSED)):
                if getattr(record, each.field) != each.default:
                    raise InputError(f"net takes no --{each.name}")
        groups.append(group)
    return groups


def _changed(groups: list[Group], word: str) -> list[Group]:
    name, equals, text = word[2:].partition("=")
    changed, refusals = [], ["no layer of this net has that option"]
    for group in groups:
        try:
            if not equals:
                raise InputError(f"this option needs a value after an equals sign: --{name}=...")
            changed.append(_with_option(group, name, text))
        except InputError as error:
            refusals.append(str(error))
            changed.append(group)
    if all(new is old for new, old in zip(changed, groups, strict=True)):
        raise InputError(f"{quoted(word)}: {refusals[:2][-1]}")
    return changed


def _with_option(group: Group, name: str, text: str) -> Group:
    alternatives = dict(group.alternatives)
    if name == "mb":  # Also for the drivers that lack the option.
        size = options_of(DRIVERS["conv"])[name].read_one(text)
        alternatives.pop(name, None)
        shape = group.shape.resized(name, size)
        return group._replace(shape=shape, alternatives=alternatives) if size else group._replace()
    if name not in options_of(group.driver):
        return group
    # FWD_B stands for a bias too, which the layer keeps in any other pass.
    if name == "dir" and _problem(group).option_text(name) == "FWD_B":
        alternatives["bia-dt"] = ("f32",) if text.upper() != "FWD_B" else ("undef",)
    alternatives[name] = options_of(group.driver)[name].read_list(text)
    return group._replace(alternatives=alternatives)


def _problem(group: Group) -> Problem:
    try:
        for name in (name for name, values in group.alternatives.items() if values[1:]):
            raise InputError(f"--{name} lists several values, but a layer is one problem")
        group.driver.validate(group.shape, group.alternatives)
    except InputError as error:
        raise group.word.error(error) from None
    return next(group.driver.expand(group.shape, group.alternatives))


def _layer(group: Group) -> Layer:
    problem = _problem(group)
    src = problem.tensors().get("src")
    follows = bool(src and src.layout) and not {"tag", "stag"} & group.alternatives.keys()
    return Layer(problem, follows, f"{group.word.file}:{group.word.line}")
