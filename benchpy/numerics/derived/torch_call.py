"""One call of a PyTorch operator, as an operation on estimates."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import torch

from benchpy.numerics.derived import formats
from benchpy.numerics.derived.estimate import Estimate, Untraceable
from benchpy.numerics.derived.torch_tensors import Tensors, as_array, as_tensor, wide_type
from benchpy.numerics.derived.trace import Operation
from benchpy.numerics.derived.trees import leaves, mapped
from benchpy.tensors.dtypes import Array

_TYPE_ARGUMENTS = ("dtype", "out_dtype")


class Call:
    def __init__(
        self, tensors: Tensors, operator: Any, arguments: Any, options: dict[str, Any]
    ) -> None:
        self.tensors, self.trace, self.operator = tensors, tensors.trace, operator
        self.name: str = operator.overloadpacket.__name__
        self._positional = list(_defaults(operator))[: len(arguments)]
        self.given: dict[str, Any] = dict(zip(self._positional, arguments, strict=True)) | options
        self.first: Any = arguments[0] if arguments else None

    def __getitem__(self, name: str) -> Any:
        """An argument, or its default; None if the operator has no such argument."""
        return self.given.get(name, _defaults(self.operator).get(name))

    @property
    def title(self) -> str:
        namespace = self.operator.namespace
        return (
            f"PyTorch's {self.name}"
            if namespace in ("aten", "prims")
            else f"{namespace}::{self.name}"
        )

    @property
    def axes(self) -> tuple[int, ...]:
        """Those that a reduction runs over."""
        rank, dims = self.first.dim(), leaves(self["dim"])
        if not rank or dims in ([], [None]):
            return tuple(range(rank))
        return tuple(dim % rank for dim in dims)

    def run(self, /, **changes: Any) -> Any:
        given = self.given | changes
        arguments = [given.pop(name) for name in self._positional]
        return self.operator(*arguments, **given)

    def run_wide(self, /, **changes: Any) -> Any:
        """The tensors among the changes are float64, and so is any type that the call names."""
        types = {
            name: wide_type(self.given[name]) for name in _TYPE_ARGUMENTS if self.given.get(name)
        }
        with _float64_by_default():
            return self.run(**changes | types)

    @cached_property
    def typed(self) -> Any:
        """The results as the reference gets them. Only their types, shapes and strides are used.

        An operator that lacks a narrow type, or refuses a mixture, works in the widest of them.
        """
        try:
            return self.run(**self._copies_of_written(self.given))
        except RuntimeError:
            return self.typed_by_way_of_f32()

    def typed_by_way_of_f32(self) -> Any:
        """For products this is also far quicker than a CPU's arithmetic in 16 bits."""
        types = {each.dtype for each in self._floats()}
        widest = torch.float64 if torch.float64 in types else torch.float32

        def promoted(x: Any) -> Any:
            return x.to(widest) if torch.is_tensor(x) and x.is_floating_point() else x

        found = self.run(**self._copies_of_written(mapped(promoted, self.given)))
        if len(types) != 1 or any(self.given.get(name) for name in _TYPE_ARGUMENTS):
            return found
        (own,) = types
        return mapped(lambda x: x.to(own) if torch.is_tensor(x) and x.dtype == widest else x, found)

    def operation(self, name: str = "", numbers: Sequence[str] = (), **fixed: Any) -> Operation:
        """The operands are the tensors, and those arguments that are named as `numbers`. The
        results are what the operator returns, and then the arguments that it writes to."""
        operands: list[Estimate] = []
        known: dict[int, Estimate] = {}
        given = {key: each for key, each in self.given.items() if key not in fixed}
        names = [key for key, each in given.items() if key in numbers or _has_tensors(each)]
        for each in leaves([given[key] for key in names]):
            if each is not None and id(each) not in known:
                is_tensor = torch.is_tensor(each)
                known[id(each)] = (
                    self.tensors.estimate(each) if is_tensor else self.trace.constant(each)
                )
            operands += [] if each is None else [known[id(each)]]

        def function(*arrays: Array) -> list[Array]:
            left = iter(arrays)

            def replaced(each: Any) -> Any:
                if each is None:
                    return None
                return as_tensor(next(left)) if torch.is_tensor(each) else next(left).item()

            changes = self._copies_of_written({key: mapped(replaced, given[key]) for key in names})
            found = leaves([self.run_wide(**changes | fixed), [changes[x] for x in self.written]])
            return [_own(each, changes) for each in found if each is not None]

        results = leaves([self.typed, [self.given[name] for name in self.written]])
        dtypes = [
            formats.name_of(each.dtype) if torch.is_tensor(each) else "float64"
            for each in results
            if each is not None
        ]
        return Operation(name or self.name, function, operands, dtypes or ["float64"])

    def results(self, found: Estimate | Sequence[Estimate]) -> Any:
        """Turn estimates into what the operator returns, and carry out its writes."""
        left = iter([found] if isinstance(found, Estimate) else found)

        def result(model: Any) -> Any:
            if model is None:
                return None
            if not torch.is_tensor(model):
                return self.trace.forks.follow(next(left)).values.item()
            return self.tensors.tensor(next(left), model)

        returned = mapped(result, self.typed)
        for target in leaves([self.given[name] for name in self.written]):
            estimate = next(left)
            if target.shape != estimate.values.shape:
                target.resize_(estimate.values.shape)
            self.tensors.write(target, estimate)
        aliases = _returned_arguments(self.operator)
        if not any(aliases):
            return returned
        each = [
            self.given[name] if name else x
            for name, x in zip(aliases, leaves(returned), strict=True)
        ]
        return each[0] if len(each) == 1 else tuple(each)

    def by(self, rule: Callable[..., Any], *details: Any) -> Any:
        return self.results(rule(self.trace, self.operation(), *details))

    @cached_property
    def written(self) -> list[str]:
        return [name for name in _written(self.operator) if self.given.get(name) is not None]

    def _floats(self) -> Iterator[torch.Tensor]:
        return (x for x in leaves(self.given) if torch.is_tensor(x) and x.is_floating_point())

    def _copies_of_written(self, given: dict[str, Any]) -> dict[str, Any]:
        return given | {name: mapped(torch.clone, given[name]) for name in self.written}


def _own(result: Any, given: dict[str, Any]) -> Array:
    if not torch.is_tensor(result):
        return as_array(
            torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else None)
        )
    if result.layout != torch.strided or result.is_quantized:
        raise Untraceable("sparse and quantized tensors cannot be traced; use dense ones")
    address = result.untyped_storage().data_ptr()
    tensors = (each for each in leaves(given) if torch.is_tensor(each))
    return as_array(result, any(each.untyped_storage().data_ptr() == address for each in tensors))


def _has_tensors(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return any(map(torch.is_tensor, argument))
    return isinstance(argument, torch.Tensor)


@cache
def _defaults(operator: Any) -> dict[str, Any]:
    return {each.name: each.default_value for each in operator._schema.arguments}


@cache
def _written(operator: Any) -> list[str]:
    arguments = operator._schema.arguments
    return [each.name for each in arguments if each.alias_info and each.alias_info.is_write]


@cache
def _returned_arguments(operator: Any) -> list[str]:
    """For each result, the name of the written argument that it is, if any."""
    schema = operator._schema
    names = {
        frozenset(x.alias_info.before_set): x.name
        for x in schema.arguments
        if x.name in _written(operator)
    }
    return [
        names.get(frozenset(x.alias_info.before_set), "") if x.alias_info else ""
        for x in schema.returns
    ]


@contextmanager
def _float64_by_default() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
