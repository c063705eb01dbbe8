"""Where the variance of a tensor's error is kept: in an attribute of its storage."""

from typing import Any

import numpy as np
import torch

from benchpy.numerics.derived.estimate import Estimate, NoRule
from benchpy.tensors.dtypes import Array

_ATTRIBUTE = "benchpy_variance"


def estimate(given: Any) -> Estimate:
    """A tensor's values and variance as numpy views, or those of a number."""
    if not isinstance(given, torch.Tensor):
        return Estimate.constant(given)
    if given.is_complex():
        raise NoRule("complex numbers have rules only for sums and products")
    return Estimate(given.detach().resolve_neg().numpy(), _view(given))


def with_variance(tensor: torch.Tensor, variance: Array | None) -> torch.Tensor:
    """Set the variance of a tensor that has just been made."""
    if variance is None or not tensor.numel():
        return tensor
    variance = np.asarray(variance, np.float64)
    is_whole = tensor.is_contiguous() and tensor.numel() == _storage_size(tensor)
    if is_whole and variance.shape == tensor.shape and variance.flags.owndata:
        setattr(tensor.untyped_storage(), _ATTRIBUTE, np.ascontiguousarray(variance).reshape(-1))
    else:
        _writable_view(tensor)[...] = variance
    return tensor


def copy_variance(target: torch.Tensor, source: torch.Tensor) -> None:
    if target.is_complex():
        target, source = torch.view_as_real(target), torch.view_as_real(source)
    variance = _view(source)
    if target.numel() and (variance is not None or _view(target) is not None):
        _writable_view(target)[...] = 0 if variance is None else variance


def is_exact_integer(tensor: torch.Tensor) -> bool:
    is_integer = not (tensor.is_floating_point() or tensor.is_complex())
    return is_integer and not estimate(tensor).whole_variance.any()


def _writable_view(tensor: torch.Tensor) -> Array:
    if not hasattr(tensor.untyped_storage(), _ATTRIBUTE):
        setattr(tensor.untyped_storage(), _ATTRIBUTE, np.zeros(_storage_size(tensor)))
    view = _view(tensor)
    assert view is not None
    return view


def _view(tensor: torch.Tensor) -> Array | None:
    flat = getattr(tensor.untyped_storage(), _ATTRIBUTE, None)
    if flat is None or not tensor.numel():
        return None
    strides = [each * flat.itemsize for each in tensor.stride()]
    return np.ndarray(
        tensor.shape, flat.dtype, flat, tensor.storage_offset() * flat.itemsize, strides
    )


def _storage_size(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())
