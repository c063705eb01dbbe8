"""What `@benchpy.op` records of a reference, and the mistakes that it can see at once."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from benchpy.drivers.ops.sizes import Size
from benchpy.errors import InputError, quoted, suggestion
from benchpy.tensors.dtypes import COMMON_TYPES, is_integer

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Input:
    """An op's input with a type or a range of its own, such as indices or positive values.

    `axes` are as in "B,T". The values are at least `low` and below `high`. Each of those is a
    number or the name of an axis. Or else the function `make` gives the values. Its parameters are
    bound by name: `rng`, axes, options, and the inputs that are declared before this one.
    """

    axes: str
    dtype: str | None = None
    low: float | str | None = None
    high: float | str | None = None
    make: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.axes, str):
            raise InputError(f'an Input starts with its axes, as in "B,T", not with {self.axes!r}')
        if self.dtype not in (None, *COMMON_TYPES):
            raise InputError(
                f"the type {quoted(self.dtype)} is not one of {', '.join(COMMON_TYPES)}; "
                "indices are s32, and a mask is u8 with high=2"
            )
        for end in (self.low, self.high):
            if not isinstance(end, int | float | str | None):
                raise InputError(f"low and high are numbers or names of axes, not {end!r}")
        if self.make is not None and not callable(self.make):
            raise InputError("make takes a function, as in make=lambda rng, B: ...")
        if self.make and (self.low, self.high) != (None, None):
            raise InputError("an Input takes either make, or low and high")

    @property
    def sizes(self) -> list[Size]:
        return [Size.read(each) for each in self.axes.split(",")] if self.axes.strip() else []

    @property
    def is_integer(self) -> bool:
        return bool(self.dtype and is_integer(self.dtype))

    @property
    def has_range(self) -> bool:
        return not self.make and (self.is_integer or (self.low, self.high) != (None, None))

    def range(self, sizes: Mapping[str, int]) -> list[float | None]:
        ends = (self.low, self.high)
        return [Size.read(each).of(sizes) if isinstance(each, str) else each for each in ends]


@dataclass(frozen=True, eq=False)
class Declaration:
    reference: Callable[..., Any]
    library: str
    inputs: dict[str, Input]
    options: dict[str, bool | int | float]
    where: Callable[..., object] | None
    ops: Callable[..., int] | Size | None
    # The file and the line of the decorator.
    file: str
    line: int

    @property
    def name(self) -> str:
        return self.reference.__name__

    @property
    def axes(self) -> list[str]:
        """In the order in which they first appear."""
        sizes = (size for each in self.inputs.values() for size in each.sizes)
        return list(dict.fromkeys(axis for size in sizes for axis in size.axes))

    def require_valid(self) -> None:
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", self.name):
            raise InputError(f"the name {quoted(self.name)} cannot be typed as --{self.name}")
        if self.library not in ("numpy", "torch"):
            raise InputError(f"arrays is 'numpy' or 'torch', not {quoted(self.library)}")
        if not self.inputs:
            raise InputError('it declares no input; give each one its axes, as in x="B,D"')
        if not self.axes:
            raise InputError("no axis has a name, so no descriptor could give the sizes")
        ends = (end for each in self.inputs.values() for end in (each.low, each.high))
        sizes = [Size.read(each) for each in ends if isinstance(each, str)]
        for size in [*sizes, self.ops] if isinstance(self.ops, Size) else sizes:
            for axis in size.axes:
                self._require_axis(axis)
        for keyword, function in (("where", self.where), ("ops", self.ops)):
            if function is not None and not isinstance(function, Size):
                self._require_parameters_of(keyword, function)
        self._require_parameters()
        self._require_parameters_of_makers()

    def _require_parameters_of_makers(self) -> None:
        known = ["rng", *self.options]
        for name, each in self.inputs.items():
            parameters = inspect.signature(each.make).parameters if each.make else {}
            for wanted in named_parameters(each.make) if each.make else ():
                is_given = wanted in known or wanted.lower() in self.axes
                if not is_given and parameters[wanted].default is inspect.Parameter.empty:
                    raise InputError(
                        f"the make of {name} takes {wanted}, which is not rng, an axis, an option "
                        f"or an earlier input{suggestion(wanted, [*known, *self.axes])}"
                    )
            known.append(name)

    def _require_axis(self, name: str) -> None:
        if name.lower() not in self.axes:
            known = ", ".join(each.upper() for each in self.axes)
            raise InputError(f"unknown axis {name.upper()}; the inputs have {known}")

    def _require_parameters_of(self, keyword: str, function: Any) -> None:
        if not callable(function):
            raise InputError(f"{keyword} takes a function of sizes, as in lambda D: ...")
        names = named_parameters(function)
        for name in names:
            # A single parameter in lower case may have any name, and gets all the sizes.
            is_whole = name == "problem" or (len(names) == 1 and name.islower())
            if name not in self.options and not is_whole:
                self._require_axis(name)

    def _require_parameters(self) -> None:
        parameters = inspect.signature(self.reference).parameters
        named, declared = named_parameters(self.reference), [*self.inputs, *self.options]
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        for name in declared:
            if name not in named and not takes_any:
                raise InputError(
                    f"{name} is no parameter of the reference{suggestion(name, named)}"
                )
        for name in named:
            is_given = name in declared or name.lower() in self.axes
            if not is_given and parameters[name].default is inspect.Parameter.empty:
                raise InputError(f'the parameter {name} is not declared; add {name}="AXES"')


# The ops of the file that is being loaded.
declared: ContextVar[list[Declaration] | None] = ContextVar("declared", default=None)


def op(
    misplaced: object = None,
    /,
    *,
    arrays: str = "numpy",
    where: Callable[..., object] | None = None,
    ops: Callable[..., int] | int | str | None = None,
    **parameters: str | Input | float,
) -> Callable[[F], F]:
    """Declare a function as the reference of an op. `--ops=FILE` then makes it a driver.

    Each keyword names a parameter. A string such as "B,2*D" or an `Input` declares a tensor by its
    axes, and a number or a bool declares an option with that default. `arrays` is "numpy" or
    "torch". `where` says which sizes are valid, and `ops` gives the operation count. Both take
    sizes by the names of their axes, as in where=lambda D: D % 2 == 0.
    """
    if misplaced is not None:
        raise InputError('benchpy.op takes keywords, as in @benchpy.op(x="B,D")')
    caller = sys._getframe(1)
    file, line = caller.f_code.co_filename, caller.f_lineno
    inputs, options = dict[str, Input](), dict[str, bool | int | float]()
    for name, value in parameters.items():
        if isinstance(value, str | Input):
            inputs[name] = Input(value) if isinstance(value, str) else value
        elif isinstance(value, int | float):
            options[name] = value
        else:
            raise InputError(
                f'{name} takes axes such as "B,D", an Input or a number, not {value!r}'
            )
    count = Size.read(str(ops)) if isinstance(ops, int | str) else ops

    def declare(reference: F) -> F:
        found = Declaration(reference, arrays, inputs, options, where, count, file, line)
        found.require_valid()
        if (of_this_file := declared.get()) is not None:
            of_this_file.append(found)
        return reference

    return declare


def named_parameters(function: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [
        each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
