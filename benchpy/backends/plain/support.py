"""Which problems of one driver a declared kernel runs."""

from collections.abc import Iterator
from typing import Any

from benchpy.backends.plain.declaration import Declaration
from benchpy.drivers.base.problem import Problem
from benchpy.errors import InputError, suggestion
from benchpy.grammar.attributes import Attributes
from benchpy.grammar.options import Option, SameAs, options_of
from benchpy.syntax import legacy
from benchpy.tensors import tags
from benchpy.tensors.layout import Layout
from benchpy.tensors.spec import Role, TensorSpec

# These only allow a kernel something or change how it is checked, so every kernel supports them.
_ALWAYS_SUPPORTED = (
    *("attr-acc-mode", "attr-fpmath", "atol", "rtol"),
    *("attr-deterministic", "attr-scratchpad", "check-alg", "debug-check-ws"),
)
# Values that ask no more of a kernel than the option's default does.
_LIKE_THE_DEFAULT = {("alg", "direct"): "auto", ("bia-dt", "undef"): "f32"}


def keyword_of(option: Option) -> str:
    return option.name.replace("-", "_")


def value_of(problem: Problem, option: Option) -> Any:
    is_attribute = option.name in options_of(Attributes)
    return getattr(problem.attributes if is_attribute else problem, option.field)


def is_per_source(option: Option) -> bool:
    """Whether the option has a value for each of any number of sources."""
    return option.grammar.form.endswith(":..")


def is_pass(option: Option) -> bool:
    return str(option.default).startswith("FWD")


class Support:
    def __init__(self, driver: type[Problem], declaration: Declaration) -> None:
        """Raises InputError if a keyword is no option of the driver, or lists a wrong value."""
        self._driver, self._declaration = driver, declaration
        # The values of each option that a keyword lists, by the option's name.
        self.listed: dict[str, tuple[Any, ...]] = {}
        for keyword, text in declaration.listed.items():
            self.listed |= dict(self._read(keyword, text))
        # The options of which the kernel supports only some values.
        self.limited = [
            each
            for name, each in options_of(driver).items()
            if name in self.listed
            or (
                each.printed
                and name not in _ALWAYS_SUPPORTED
                and keyword_of(each) not in declaration.parameters
            )
        ]

    def why_not(self, problem: Problem) -> str:
        """The reason to skip a problem, or an empty string. This leaves `where` to the caller."""
        for option in self.limited:
            if not self._supports(problem, option):
                shown = ",".join(map(option.grammar.show, self._values(problem, option)))
                if shown:
                    return f"the kernel supports only --{option.name}={shown}"
                return f"the kernel does not support --{option.name}"
        return next(self._tensor_objections(problem), "")

    def preferred_tag(self, spec: TensorSpec) -> str:
        """The layout of a tensor for which the problem leaves the choice to the back end."""
        listed = self.listed.get(spec.tag_option, ())
        for tag in (each for each in listed if isinstance(each, str)):
            if (layout := _layout(tag, spec.shape)) and not layout.is_blocked:
                return tag
        return "abx"

    def _read(self, keyword: str, text: str) -> Iterator[tuple[str, tuple[Any, ...]]]:
        options, name = options_of(self._driver), keyword.replace("_", "-")
        # softmax and reorder take --dt for both of their types.
        meant: legacy.Translation = {name: text}
        if name not in options:
            meant = legacy.modernise(self._driver.driver, options, name, text)
        if not meant or not meant.keys() <= options.keys():
            own = [keyword_of(each) for each in options.values()]
            hint = suggestion(keyword, [*own, "arrays", "where", "strided"])
            raise InputError(f"--{self._driver.driver} has no option {keyword}{hint}")
        for name, values in meant.items():
            if name in _ALWAYS_SUPPORTED:
                raise InputError(f"{keyword}: a kernel cannot choose this; the command line does")
            if not options[name].printed:
                raise InputError(f"{keyword} is part of the shape, which where= narrows")
            try:
                is_text = isinstance(values, str)
                yield name, options[name].read_list(str(values)) if is_text else (values,)
            except InputError as error:
                raise InputError(f"{keyword}: {error}") from None

    def _values(self, problem: Problem, option: Option) -> list[Any]:
        values = self.listed.get(option.name, (option.default,))
        return [getattr(problem, v.field) if isinstance(v, SameAs) else v for v in values]

    def _supports(self, problem: Problem, option: Option) -> bool:
        value, supported = value_of(problem, option), self._values(problem, option)
        if is_per_source(option):
            value, supported = _shortest(value), [_shortest(each) for each in supported]
        if value in supported:
            return True
        if option.name.endswith("tag"):
            return value == tags.ANY or any(_lies_alike(problem, option, v) for v in supported)
        if option.name in self.listed:
            return False
        if is_pass(option) and value.startswith("FWD"):
            return _outputs(problem) == _outputs(problem.replaced(**{option.field: option.default}))
        return (option.name, option.default, value) in (
            (*key, like) for key, like in _LIKE_THE_DEFAULT.items()
        )

    def _tensor_objections(self, problem: Problem) -> Iterator[str]:
        declared, specs = self._declaration, problem.tensors()
        others = ["problem", *map(keyword_of, options_of(self._driver).values())]
        for name in declared.required:
            if name not in specs and name not in others:
                yield f"the kernel needs {name}, which this problem lacks"
        for name, spec in specs.items():
            if spec.layout and spec.layout.is_blocked:
                yield "a blocked layout is no array; define prepare to take it"
            if name in declared.parameters or declared.is_numbered(name):
                continue
            if spec.role is Role.ACCUMULATOR:
                yield f"this problem adds to {name}, so the kernel must take it as a parameter"
            elif _must_be_read(problem, name) and not declared.takes_rest:
                yield f"the kernel does not take {name}"


def _must_be_read(problem: Problem, name: str) -> bool:
    """A gradient may not depend on the forward pass's tensors, and an option may hold a scale."""
    spec, operand = problem.tensors()[name], problem.operands.get(name)
    if operand and operand.value is not None:
        return False
    return spec.role is Role.INPUT and bool(problem.is_forward or spec.gradient_of)


def _outputs(problem: Problem) -> list[str]:
    return [name for name, spec in problem.tensors().items() if spec.role.is_written]


def _shortest(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """One value stands for all sources."""
    return values[:1] if len(set(values)) == 1 else values


def _layout(tag: str, shape: tuple[int, ...]) -> Layout | None:
    try:
        return Layout.from_tag(tag, shape)
    except InputError:  # It is a tag of another rank.
        return None


def _lies_alike(problem: Problem, option: Option, tag: object) -> bool:
    """Whether another tag gives the kernel the same arrays, as nchw and abx do."""

    def layouts(each: Problem) -> list[Layout | None]:
        return [spec.layout or _layout("abx", spec.shape) for spec in each.tensors().values()]

    try:
        return layouts(problem) == layouts(problem.replaced(**{option.field: tag}))
    except InputError:
        return False
