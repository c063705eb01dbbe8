"""What a kernel declares, as plain values that a worker can send to its supervisor."""

from inspect import Parameter
from typing import NamedTuple

from benchpy.backends.plain.kernel import Kernel
from benchpy.errors import InputError, quoted

# The reason of a case that the kernel's own predicate declines.
NOT_WHERE = "the kernel's where= excludes it"


class Declaration(NamedTuple):
    # The text of each keyword that lists an option's values.
    listed: dict[str, str]
    # The names of the parameters without a default, and of those with one.
    required: list[str]
    optional: list[str]
    # The name after a `*`, which stands for the tensors NAME_0, NAME_1 and so on.
    numbered: str
    # Whether a `**` parameter takes the remaining inputs.
    takes_rest: bool

    @property
    def parameters(self) -> list[str]:
        return [*self.required, *self.optional]

    def is_numbered(self, tensor: str) -> bool:
        stem, _, number = tensor.rpartition("_")
        return bool(self.numbered) and stem == self.numbered and number.isdecimal()


def declaration_of(kernel: Kernel) -> Declaration:
    """Raises InputError for the mistakes that do not depend on the driver."""
    if kernel.arrays not in ("numpy", "torch"):
        raise InputError(f"arrays is 'numpy' or 'torch', not {quoted(kernel.arrays)}")
    if kernel.where is not None and not callable(kernel.where):
        raise InputError("where takes a function, as in where=lambda problem: ...")
    if not isinstance(kernel.strided, bool):
        raise InputError("strided is True or False")
    try:
        parameters = kernel.signature().parameters.values()
    except (TypeError, ValueError):
        raise InputError("its parameters have no names; call it from a Python function") from None
    starred = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    named = [each for each in parameters if each.kind not in starred]
    return Declaration(
        listed={name: _as_typed(name, value) for name, value in kernel.options.items()},
        required=[each.name for each in named if each.default is Parameter.empty],
        optional=[each.name for each in named if each.default is not Parameter.empty],
        numbered=next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), ""),
        takes_rest=any(each.kind is each.VAR_KEYWORD for each in parameters),
    )


def _as_typed(keyword: str, value: object) -> str:
    if isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, list | tuple | range) and value:
        return ",".join(_as_typed(keyword, each) for each in value)
    raise InputError(f"{keyword} takes values as they are typed after --{keyword}=, not {value!r}")
