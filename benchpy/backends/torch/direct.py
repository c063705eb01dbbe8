"""Keeps cuDNN to direct algorithms, where the bounds allow no others.

It cannot be told to leave out Winograd's algorithm or the FFT, but they show: sums of ±1 are no
longer whole numbers. PyTorch remembers cuDNN's choice for each shape, alignment and setting.
"""

from collections.abc import Callable, Sequence

import torch

from benchpy.backends.torch.binding import Results

# The most that cuDNN's choice depends on, in bytes.
_ALIGNMENT = 256


def choose_settings(compute: Callable[..., Results], operands: Sequence[torch.Tensor]) -> str:
    """Find settings under which `compute(*operands)` is direct. Return a suffix for `impl`."""
    cudnn, signs = torch.backends.cudnn, list(map(_signs_like, operands))
    if _is_whole(compute(*signs)):
        return ""
    cudnn.deterministic, cudnn.benchmark = True, False
    if _is_whole(compute(*signs)):
        return "+untuned"
    cudnn.enabled = False
    return "+without_cudnn"


def _signs_like(tensor: torch.Tensor) -> torch.Tensor:
    offset = tensor.data_ptr() % _ALIGNMENT // tensor.element_size()
    span = 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    values = tensor.new_empty(offset + span).bernoulli_().mul_(2).sub_(1)
    return values.as_strided(tensor.shape, tensor.stride(), offset)


def _is_whole(results: Results) -> bool:
    return all(each is None or torch.equal(each, each.round()) for each in results.values())
