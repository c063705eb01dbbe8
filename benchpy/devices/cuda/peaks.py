"""A GPU's peak rates: those of PyTorch's large products, and of a copy."""

from collections.abc import Callable
from functools import partial

import torch

from benchpy.devices.device import Gpu

_MATRIX_SIZE = 8192
_SAMPLES = 6


def gflops(gpu: Gpu, dtype: str) -> float:
    """`dtype` is PyTorch's name. Products of float32 do not use the tensor cores."""
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b, out = torch.randn(
        3, _MATRIX_SIZE, _MATRIX_SIZE, dtype=getattr(torch, dtype), device="cuda"
    )
    return 2 * _MATRIX_SIZE**3 / _nanoseconds(gpu, partial(torch.mm, a, b, out=out))


def copy_gbps(gpu: Gpu, nbytes: int) -> float:
    """The rate of a copy that moves `nbytes` in all: half read, half written."""
    source, target = torch.randn(2, nbytes // 8, device="cuda")
    return nbytes / _nanoseconds(gpu, partial(target.copy_, source))


def _nanoseconds(gpu: Gpu, call: Callable[[], object]) -> float:
    return min(gpu.time_calls(call, 2) for _ in range(_SAMPLES)) / 2 * 1e9
