"""Weights whose tag is `any`, packed beforehand with the operators that torch.compile uses."""

from collections.abc import Callable, Sequence
from math import prod

import torch

from benchpy.backends.protocol import Context
from benchpy.drivers.base.problem import Problem

Layer = Callable[[torch.Tensor], torch.Tensor]

# Below this, the longer call costs more than packing gains.
_FEWEST_WEIGHTS = 1 << 16
# In f32, oneDNN's product is the faster one for so many rows, and MKL's for more.
_MOST_ONEDNN_ROWS = 32


def may_pack(problem: Problem, context: Context) -> bool:
    spec = problem.tensors().get("weights")
    if not spec or spec.layout or not problem.is_forward or context.engine != "cpu":
        return False
    return prod(spec.shape) >= _FEWEST_WEIGHTS


def _onednn_takes(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())


def linear(weights: torch.Tensor, bias: torch.Tensor | None, rows: int) -> Layer | None:
    """For contiguous weights of [outputs][inputs]. None if PyTorch cannot pack their type."""
    if (
        weights.dtype == torch.float32
        and rows > _MOST_ONEDNN_ROWS
        and torch.backends.mkl.is_available()
    ):
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weights, rows)
        return lambda src: torch.ops.mkl._mkl_linear(src, packed, weights, bias, rows)
    if not _onednn_takes(weights.dtype):
        return None
    packed = torch.ops.mkldnn._reorder_linear_weight(weights, rows)
    return lambda src: torch.ops.mkldnn._linear_pointwise(src, packed, bias, "none", [], "")


def convolution(
    weights: torch.Tensor,
    bias: torch.Tensor | None,
    src: torch.Tensor,
    padding: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Layer | None:
    """For images with channels last, which is the layout of its result."""
    is_channels_last = src.dim() == 4 and src.is_contiguous(memory_format=torch.channels_last)
    if not (is_channels_last and _onednn_takes(weights.dtype)):
        return None
    window = (padding, strides, dilation, groups)
    packed = torch.ops.mkldnn._reorder_convolution_weight(weights, *window, src.shape)
    convolve = torch.ops.mkldnn._convolution_pointwise
    return lambda images: convolve(images, packed, bias, *window, "none", [], "")
