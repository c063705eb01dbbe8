"""The estimates that stand behind a PyTorch reference's tensors.

The reference works on real tensors of its own types, so types, strides and autograd are PyTorch's
own. Their values are never used where they may be inexact. Each storage that an operation has
written has an estimate instead, element for element. So views need no rule, and a write in place
reaches every view.
"""

from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import torch

from benchpy.numerics.derived import formats, rules
from benchpy.numerics.derived.estimate import Estimate, Untraceable
from benchpy.numerics.derived.trace import Operation, Trace
from benchpy.tensors.dtypes import Array


class Tensors:
    def __init__(self, trace: Trace, before: dict[Any, Any]) -> None:
        """`before` gets a copy of each storage from outside that the reference writes to."""
        self.trace, self._before = trace, before
        self._estimates = WeakKeyDictionary[Any, Estimate]()
        self._arguments, self._made = WeakSet[Any](), WeakSet[Any]()
        # For a copy that stands for a view of another type, the tensor that it views.
        self.viewed = WeakKeyDictionary[Any, Any]()
        # Whether an operator is being taken apart. The casts in there are not the reference's.
        self.is_in_operator = False

    def add_argument(self, tensor: torch.Tensor) -> None:
        self._arguments.add(_storage(tensor))
        self.trace.given_types.add(formats.name_of(tensor.dtype))

    def add_exact(self, tensor: torch.Tensor) -> None:
        """A new tensor whose own values are right."""
        self._made.add(_storage(tensor))

    def is_exact_integer(self, tensor: torch.Tensor) -> bool:
        is_integer = not (tensor.is_floating_point() or tensor.is_complex())
        return is_integer and _storage(tensor) not in self._estimates

    def estimate(self, tensor: torch.Tensor) -> Estimate:
        whole = self._estimates.get(storage := _storage(tensor))
        if whole is None:  # Weights are widened anew for each use, so they take no memory.
            return self._unwritten(tensor, storage)
        found = self._view(whole, tensor)
        if tensor.is_conj() or tensor.is_neg():
            resolve: Any = np.conjugate if tensor.is_conj() else np.negative
            operation = Operation("resolve", lambda x: [resolve(x)], [found], [found.dtype], True)
            (found,) = rules.move(self.trace, operation)
        return found

    def tensor(self, found: Estimate, model: torch.Tensor | None = None) -> torch.Tensor:
        """A new tensor for an estimate that nothing else holds. It is laid out as the `model`."""
        assert found.values is found.contents.values
        values, dtype = found.values, getattr(torch, found.dtype)
        if model is None or model.shape != values.shape or model.is_contiguous():
            tensor = as_tensor(values).to(dtype, copy=True)
            if found.is_float or not found.is_exact:
                self._estimates[_storage(tensor)] = found
        else:
            tensor = torch.empty_like(model, dtype=dtype).copy_(as_tensor(values))
            order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))
            self._estimates[_storage(tensor)] = found.transposed(order)
        self.add_exact(tensor)
        return tensor

    def write(self, target: torch.Tensor, found: Estimate) -> None:
        """The estimate has the target's type."""
        self.will_write(target)
        storage = _storage(target)
        if found.is_float or not found.is_exact or storage in self._estimates:
            self._view(self._whole(target, storage), target).write(found)
        target.copy_(as_tensor(found.values))

    def will_write(self, tensor: torch.Tensor) -> None:
        storage = _storage(tensor)
        if storage not in self._made and storage not in self._before:
            self._before[storage] = storage.clone()

    def followed(self, tensor: torch.Tensor) -> torch.Tensor:
        """An exact copy, with floats as float64. See `Forks.follow`."""
        return as_tensor(self.trace.forks.follow(self.estimate(tensor)).values).clone()

    def _unwritten(self, tensor: torch.Tensor, storage: Any) -> Estimate:
        dtype = formats.name_of(tensor.dtype)
        if storage in self._arguments:
            return self.trace.argument(as_array(tensor, copy=True), dtype)
        if storage not in self._made:
            self.trace.given_types.add(dtype)
        return self.trace.exact(as_array(tensor, copy=True), dtype)

    def _whole(self, tensor: torch.Tensor, storage: Any) -> Estimate:
        """The estimate of a storage, which may have grown."""
        count = storage.nbytes() // tensor.element_size()
        known = self._estimates.get(storage)
        if known is None or known.values.nbytes < count * wide_type(tensor.dtype).itemsize:
            flat = tensor.new_empty(0).set_(storage, 0, (count,), (1,))
            self._estimates[storage] = self._unwritten(flat, storage)
            if known is not None:
                part = slice(known.values.size)
                self._estimates[storage].write(known.view(known.values.reshape(-1)), part)
        return self._estimates[storage]

    def _view(self, whole: Estimate, tensor: torch.Tensor) -> Estimate:
        base, dtype = whole.values, formats.name_of(tensor.dtype)
        if base.shape == tensor.shape and tensor.is_contiguous() and dtype == whole.dtype:
            return whole
        wide = formats.numpy_type(formats.name_of(wide_type(tensor.dtype)))
        if not tensor.numel():
            return self.trace.exact(np.empty(tensor.shape, wide), dtype)
        strides = [each * wide.itemsize for each in tensor.stride()]
        memory, offset = base.reshape(-1).view(np.uint8), tensor.storage_offset() * wide.itemsize
        return whole.view(np.ndarray(tensor.shape, wide, memory, offset, strides), dtype)


def wide_type(dtype: torch.dtype) -> torch.dtype:
    return (
        torch.float64
        if dtype.is_floating_point
        else torch.complex128
        if dtype.is_complex
        else dtype
    )


def as_array(tensor: torch.Tensor, copy: bool = False) -> Array:
    """With floats as float64."""
    wide = tensor.detach().to(
        "cpu", wide_type(tensor.dtype), False, copy, memory_format=torch.contiguous_format
    )
    return np.asarray(wide.resolve_conj().resolve_neg().numpy())


def as_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.asarray(array))


def restore(before: dict[Any, Any]) -> None:
    for storage, saved in before.items():
        if storage.nbytes() != saved.nbytes():
            storage.resize_(saved.nbytes())
        storage.copy_(saved)


def _storage(tensor: torch.Tensor) -> Any:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        kind = "quantized" if tensor.is_quantized else "nested" if tensor.is_nested else "sparse"
        raise Untraceable(f"{kind} tensors cannot be traced; write the reference with dense ones")
    return tensor.untyped_storage()
