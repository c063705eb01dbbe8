"""numpy arrays as torch tensors and back, in the same memory. PyTorch is imported late."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from benchpy.tensors.dtypes import Array

# Both libraries have the same names for these types, but exchange them only as integers.
_AS_INTEGERS = {"bfloat16": "int16"}
_AS_INTEGERS |= dict.fromkeys(("float8_e5m2", "float8_e4m3fn", "float8_e8m0fnu"), "uint8")


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_module(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def from_numpy(array: Array) -> Any:
    torch = import_module("torch")
    if bits := _AS_INTEGERS.get(array.dtype.name):
        return torch.from_numpy(array.view(bits)).view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def to_numpy(tensor: Any) -> Array:
    """From any device."""
    tensor, name = _on_host(tensor.detach()), str(tensor.dtype).removeprefix("torch.")
    if bits := _AS_INTEGERS.get(name):
        exact = getattr(import_module("ml_dtypes"), name)
        return np.asarray(tensor.view(getattr(sys.modules["torch"], bits)).numpy().view(exact))
    return np.asarray(tensor.resolve_conj().resolve_neg().numpy())


def _on_host(tensor: Any) -> Any:
    """Download into numpy's memory, whose huge pages make that several times as fast."""
    if tensor.device.type == "cpu":
        return tensor
    torch = sys.modules["torch"]
    strides = torch.empty_like(tensor, device="meta").stride()
    memory = torch.from_numpy(np.empty(tensor.nbytes or 8, np.uint8))
    return memory.view(tensor.dtype).as_strided(tensor.shape, strides).copy_(tensor)
