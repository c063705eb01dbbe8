"""PyTorch's linear layer, and the matrix products of its gradients."""

from torch.nn import functional

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.conv import Operands
from benchpy.backends.torch.device import Results
from benchpy.drivers.data import Tensors
from benchpy.drivers.ip import Ip


def prepare(problem: Ip, _: Tensors, context: Context) -> Plan:
    operands = Operands(problem, context, "abx", "abx")
    src, weights, dst, device = operands.src, operands.weights, operands.dst, operands.device

    def forward() -> Results:
        return {"dst": functional.linear(src.flatten(1), weights.flatten(1), operands.bias)}

    def for_weights() -> Results:
        found = {"diff_weights": (dst.T @ src.flatten(1)).view(weights.shape)}
        return found | ({"diff_bias": dst.sum(0)} if problem.bias_type else {})

    if problem.is_forward:
        return device.plan("linear", forward)
    if problem.is_for_weights:
        return device.plan("mm", for_weights)
    return device.plan("mm", lambda: {"diff_src": (dst @ weights.flatten(1)).view(src.shape)})
