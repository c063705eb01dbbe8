"""PyTorch's layer and RMS normalization."""

from functools import partial

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Results, gradients
from benchpy.backends.torch.epilogue import require
from benchpy.backends.torch.normalization import GRADIENTS, Operands
from benchpy.drivers.lnorm import Lnorm
from benchpy.numerics.expectation import Tensors


def prepare(problem: Lnorm, _: Tensors, context: Context) -> Plan:
    given, channels = Operands(problem, context), problem.dims[-1:]
    binding, src, scale, shift = given.binding, given.src, given.scale, given.shift
    if not problem.is_centred:
        return _rms(problem, given)
    if not problem.is_backward:
        forward = partial(torch.native_layer_norm, src, channels, scale, shift, problem.eps)
        return given.forward_plan("native_layer_norm", forward)
    adds_in_f32 = binding.is_gpu or problem.dt[0] == "f32" or not any(given.wanted[1:])
    require(adds_in_f32, "adds up the gradients of scale and shift in 16 bits")
    saved = binding.tensor("mean"), given.inverse_deviation()
    mean, inverse = (each.contiguous()[..., None] for each in saved)
    require(mean.data_ptr() == saved[0].data_ptr(), "needs contiguous statistics")
    arguments = (
        binding.tensor("diff_dst"),
        src,
        channels,
        mean,
        inverse,
        scale,
        shift,
        given.wanted,
    )

    def backward() -> Results:
        found = torch.ops.aten.native_layer_norm_backward(*arguments)
        return dict(zip(GRADIENTS, found, strict=True))

    return binding.plan("native_layer_norm_backward", backward)


def _rms(problem: Lnorm, given: Operands) -> Plan:
    require("H" not in problem.flags, "has no shift in RMS normalization")
    binding, src, scale = given.binding, given.src, given.scale
    forward = partial(torch._fused_rms_norm, src, problem.dims[-1:], scale, problem.eps)
    if not problem.is_backward:
        return given.forward_plan("rms_norm", forward)
    leaves = {"src": src} | ({"scale": scale} if given.wanted[1] and scale is not None else {})
    for each in leaves.values():
        each.requires_grad_()
    return binding.plan("rms_norm_backward", gradients({"dst": forward()[0]}, leaves, binding))
