"""PyTorch's linear layer, and the matrix products of its gradients."""

from torch.nn import functional

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch import packing
from benchpy.backends.torch.binding import Results
from benchpy.backends.torch.conv import Operands
from benchpy.drivers.ip import Ip
from benchpy.numerics.expectation import Tensors


def prepare(problem: Ip, _: Tensors, context: Context) -> Plan:
    operands = Operands(problem, context, "abx", "abx")
    src, weights, dst, binding = operands.src, operands.weights, operands.dst, operands.binding

    def forward() -> Results:
        return {"dst": functional.linear(src.flatten(1), weights.flatten(1), operands.bias)}

    def for_weights() -> Results:
        found = {"diff_weights": (dst.T @ src.flatten(1)).view(weights.shape)}
        return found | ({"diff_bias": dst.sum(0)} if problem.bias_type else {})

    is_packable = packing.may_pack(problem, context)
    if is_packable and (layer := packing.linear(weights.flatten(1), operands.bias, len(src))):
        return binding.plan("linear_packed", lambda: {"dst": layer(src.flatten(1))})
    if problem.is_forward:
        return binding.plan("linear", forward)
    if problem.is_for_weights:
        return binding.plan("mm", for_weights)
    return binding.plan("mm", lambda: {"diff_src": (dst @ weights.flatten(1)).view(src.shape)})
