"""A function of numpy arrays or torch tensors, with its arguments."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from benchpy.numerics.derived import formats
from benchpy.numerics.derived.estimate import Estimate, Untraceable
from benchpy.numerics.derived.trace import Trace
from benchpy.numerics.derived.trees import named
from benchpy.tensors.dtypes import Array
from benchpy.tensors.torch_arrays import is_tensor

_CALLERS = {"numpy": "NumpyReference", "torch": "TorchReference"}


class Reference:
    """Its results have the names that `trees.named` gives them."""

    def __init__(
        self,
        library: str,
        function: Callable[..., Any],
        arguments: Any = (),
        options: Mapping[str, Any] = {},
    ) -> None:
        module = import_module(f"{__package__}.{library}_reference")
        self._caller = getattr(module, _CALLERS[library])(function, arguments, dict(options))

    def traced(self, trace: Trace) -> dict[str, Estimate]:
        with np.errstate(all="ignore"):
            found = named(self._caller.traced(trace))
        for name, each in found.items():
            if not isinstance(each, Estimate):
                raise Untraceable(
                    f"the reference gives {type(each).__name__} for {name}, not an array"
                )
        return found

    def as_it_runs(self) -> dict[str, Array]:
        """The results of a plain call, in the reference's own types."""
        with np.errstate(all="ignore"):
            return {name: as_numpy(each) for name, each in named(self._caller.as_it_runs()).items()}


def writes_to(argument: Any) -> int:
    """A count that grows whenever a reference that is being traced writes into this argument."""
    return int(argument._version if is_tensor(argument) else argument.estimate.contents.writes)


def as_numpy(value: Any) -> Array:
    """Of the same type, from any device."""
    if not is_tensor(value):
        return np.asarray(value)
    tensor, name = value.detach().cpu().to_dense(), formats.name_of(value.dtype)
    if hasattr(np, name):
        return np.asarray(tensor.resolve_conj().resolve_neg().numpy())
    if not formats.is_float(name) or name.endswith("_x2"):
        raise Untraceable(f"values of the type {name} have no bounds; view them as another type")
    return np.asarray(tensor.float().numpy().astype(formats.numpy_type(name)))


def as_real(values: Array) -> Array:
    """With at least one axis. A complex number becomes a pair of floats, along a further one."""
    if values.dtype.kind == "c":
        return np.stack([values.real, values.imag], -1)
    return np.atleast_1d(values)
