"""Finds the parameters of a kernel that no problem of its driver would ever bind."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from random import Random

from benchpy.backends.plain.declaration import Declaration
from benchpy.backends.plain.support import keyword_of
from benchpy.drivers.base.fuzz_choices import FuzzChoices
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, suggestion
from benchpy.grammar.options import options_of
from benchpy.syntax.expansion import expand

# Which tensors there are depends on the options, so the names come from this many random problems.
_SAMPLES = 500
_ADDED_BY_ATTRIBUTES = re.compile(r"(m?src[0-9]*|wei|dst)_(scales|zero_points)|post_op_[0-9]+")


def require_known(driver: type[Problem], declaration: Declaration, *examples: Problem) -> None:
    """Raise InputError for such a parameter. One with a default may be the kernel's own."""
    options = {keyword_of(each): each for each in options_of(driver).values()}
    for name in declaration.parameters:
        if name in options and not options[name].printed:
            raise InputError(f"{name} is part of the shape; take problem and read problem.shape")
    wanted = [each for each in declaration.required if each != "problem" and each not in options]
    if declaration.numbered:
        wanted.append(f"{declaration.numbered}_0")
    unknown = [each for each in wanted if not _ADDED_BY_ATTRIBUTES.fullmatch(each)]
    tensors: dict[str, None] = {}
    for problem in chain(examples, _samples(driver)):
        tensors |= dict.fromkeys(problem.own_tensors())
        known = set(map(_without_number, tensors))
        if not (unknown := [each for each in unknown if _without_number(each) not in known]):
            return
    name = unknown[0]
    if name == f"{declaration.numbered}_0":
        raise InputError(
            f"*{declaration.numbered} would take {name} and so on, which --{driver.driver} lacks; "
            "name the parameters, or make a wrapper with functools.wraps"
        )
    hint = suggestion(name, [*tensors, *options, "problem"])
    if hasattr(driver, name):
        hint = f"; take problem and read problem.{name}"
    raise InputError(
        f"the parameter {name} is no tensor or option of --{driver.driver}"
        + (hint or f"; its tensors are {', '.join(tensors)}")
    )


def _without_number(name: str) -> str:
    return re.sub("_[0-9]+$", "_0", name)


def _samples(driver: type[Problem]) -> Iterator[Problem]:
    rng, options = Random(0), options_of(driver)
    for _ in range(_SAMPLES):
        drawn, descriptor = driver.sample(FuzzChoices(rng))
        texts = {name.replace("_", "-"): str(value) for name, value in drawn.items()}
        with suppress(InputError):  # Not every draw is valid.
            values = {n: options[n].read_list(text) for n, text in texts.items() if n in options}
            problem = next(expand(driver, driver.read_shape(descriptor), values))
            problem.require_fit()
            problem.own_tensors()
            yield problem
