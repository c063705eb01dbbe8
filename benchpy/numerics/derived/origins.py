"""Which operation made a tensor, for the few rules that depend on that."""

from typing import Any
from weakref import finalize

from benchpy.numerics.derived.estimate import Estimate
from benchpy.tensors.dtypes import Array


class Origins:
    """A tensor is known by the memory of its variance, which its views share."""

    def __init__(self) -> None:
        self._found: dict[int, Any] = {}

    def record(self, variance: Array | None, origin: object) -> None:
        if variance is not None and origin:
            owner = _owner(variance)
            self._found[id(owner)] = origin
            finalize(owner, self._found.pop, id(owner), None)

    def of(self, x: Estimate) -> Any:
        return None if x.variance is None else self._found.get(id(_owner(x.variance)))


def _owner(array: Any) -> Any:
    while getattr(array, "base", None) is not None:
        array = array.base
    return array
