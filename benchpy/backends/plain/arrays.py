"""A problem's tensors as the arrays that a kernel takes, and its results as numpy arrays."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchpy.backends.protocol import Context
from benchpy.drivers.base.problem import Problem
from benchpy.errors import Unsupported
from benchpy.tensors import bits
from benchpy.tensors.dtypes import Array
from benchpy.tensors.spec import TensorSpec
from benchpy.tensors.torch_arrays import to_numpy

# A numpy array or a torch tensor.
AnyArray = Any


class NumpyArrays:
    """Views of the guarded buffers."""

    def __init__(
        self, problem: Problem, context: Context, preferred_tag: Callable[[TensorSpec], str]
    ) -> None:
        self._specs, self._context, self._preferred_tag = problem.tensors(), context, preferred_tag
        self._tensors: dict[str, AnyArray] = {}
        self._use_engine(problem)

    def tensor(self, name: str) -> AnyArray:
        placed = self._context.on_device(name, self._preferred_tag(self._specs[name]))
        name = self._specs[name].overwrites or name
        if name not in self._tensors:
            self._tensors[name] = self._converted(placed.logical())
        return self._tensors[name]

    def write(self, name: str, values: AnyArray) -> None:
        self.tensor(name)[...] = as_numpy(values)

    def _use_engine(self, problem: Problem) -> None:
        if self._context.engine != "cpu":
            raise Unsupported('numpy arrays are on the CPU; declare arrays="torch" for a GPU')

    def _converted(self, values: AnyArray) -> AnyArray:
        return values


def is_array(value: object) -> bool:
    """Whether the value holds its elements. A subclass of a torch tensor may compute them later."""
    torch = sys.modules.get("torch")
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        return True
    return isinstance(value, np.ndarray | np.generic)


def as_numpy(values: AnyArray) -> Array:
    if isinstance(values, np.ndarray | np.generic):
        return np.asarray(values)
    return to_numpy(values)


def type_name(values: AnyArray) -> str:
    """numpy's name of the element type."""
    return str(values.dtype).removeprefix("torch.")


def byte_strides(values: AnyArray) -> list[int]:
    """The strides of the axes that have more than one element."""
    if isinstance(values, np.ndarray | np.generic):
        strides = list(values.strides)
    else:
        strides = [each * values.element_size() for each in values.stride()]
    return [stride for stride, size in zip(strides, values.shape, strict=True) if size > 1]


def addresses(values: AnyArray) -> range:
    """From the first element's address to the last one's."""
    if 0 in values.shape or isinstance(values, np.generic):
        return range(0)
    start = bits.address(values) if isinstance(values, np.ndarray) else values.data_ptr()
    sizes = (size for size in values.shape if size > 1)
    steps = zip(sizes, byte_strides(values), strict=True)
    return range(start, start + 1 + sum((size - 1) * max(stride, 0) for size, stride in steps))
