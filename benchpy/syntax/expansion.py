"""Expands a descriptor and the comma-separated values of options into problems."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import product
from typing import Any

from benchpy.drivers.base.problem import Problem, Shape
from benchpy.drivers.base.skipping import why_layout_misfits
from benchpy.errors import InputError
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import SameAs, options_of

# The values listed for each option that was given, by option name.
Alternatives = Mapping[str, tuple[Any, ...]]


def expand(driver: type[Problem], shape: Shape, alternatives: Alternatives) -> Iterator[Problem]:
    """Yield a problem for each combination of the alternatives. The last option varies fastest."""
    given = [each for name, each in options_of(driver).items() if name in alternatives]
    attribute_fields = [each.field for each in given if each.name in options_of(Attributes)]
    resizing = [each for each in given if each.field.endswith("_override")]
    for picks in product(*(enumerate(alternatives[each.name]) for each in given)):
        chosen = {each.field: value for each, (_, value) in zip(given, picks, strict=True)}
        chosen |= {k: chosen[v.field] for k, v in chosen.items() if isinstance(v, SameAs)}
        attributes = {name: chosen.pop(name) for name in attribute_fields}
        if attributes:
            chosen["attributes"] = Attributes(**attributes)
        sized = shape
        for each in resizing:
            if chosen[each.field]:
                sized = _resized(sized, each.name, chosen[each.field])
        problem = driver(shape=sized, **chosen)
        if names := problem.idle_options():
            idle = {
                each: n for each, (n, _) in zip(given, picks, strict=True) if each.name in names
            }
            if any(idle.values()):
                continue
            problem = problem.replaced(**{each.field: each.default for each in idle})
        yield problem


def validate(
    driver: type[Problem], shape: Shape, alternatives: Alternatives, is_in_file: bool
) -> None:
    """Raise InputError if an option does not fit this shape.

    For a descriptor in a file, a tag of another rank only skips the case. Whether a tag fits does
    not depend on the other options, so each tag is tried only once.
    """
    dependent = {
        name: tuple(dict.fromkeys(values))
        for name, values in alternatives.items()
        if name in driver.shape_dependent_options
    }
    for problem in expand(driver, shape, dependent) if driver.shape_dependent_options else ():
        problem.require_fit()
    fitting = {name: values[:1] for name, values in dependent.items()}
    for name in (each for each in alternatives if each.endswith(("tag", "post-ops"))):
        for value in dict.fromkeys(alternatives[name]):
            (problem,) = expand(driver, shape, fitting | {name: (value,)})
            try:
                if (misfit := why_layout_misfits(problem)) and not is_in_file:
                    raise InputError(misfit)
            except InputError as error:
                raise InputError(f"{options_of(driver)[name].word(value)}: {error}") from None
    if "strides" in alternatives:
        _require_strides_or_tags(driver, shape, {**alternatives, **fitting})


def _require_strides_or_tags(
    driver: type[Problem], shape: Shape, alternatives: Alternatives
) -> None:
    related = {k: v for k, v in alternatives.items() if k.endswith(("tag", "strides", "mb"))}
    related |= {k: v for k, v in alternatives.items() if k in driver.shape_dependent_options}
    plain, *_ = expand(
        driver, shape, {k: v for k, v in related.items() if k in driver.shape_dependent_options}
    )
    default_tags = {name: spec.tag for name, spec in plain.tensors().items()}
    for problem in expand(driver, shape, related):
        for name, spec in problem.tensors().items():
            if spec.strides and spec.layout and spec.tag != default_tags[name]:
                raise InputError(f"{name} has both --strides and the tag {spec.tag}")


@lru_cache(maxsize=256)
def _resized(shape: Shape, key: str, size: int) -> Shape:
    """Cached, so that the cases of one descriptor share what the shape has computed."""
    return shape.resized(key, size)
