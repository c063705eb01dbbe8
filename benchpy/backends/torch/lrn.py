"""PyTorch's local response normalization, which is made of other operators."""

from torch.nn import functional

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.device import Device, Results, gradients
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.data import Tensors
from benchpy.drivers.lrn import Lrn


def prepare(problem: Lrn, _: Tensors, context: Context) -> Plan:
    require(problem.alg == "ACROSS", "normalizes across channels only")
    require(problem.shape.ls % 2, "gives a window of even size one channel more")
    device, (_axes, *parameters) = Device(problem, context, is_composite=True), problem.parameters
    src = device.tensor("src").requires_grad_(problem.dir == "BWD_D")

    def forward() -> Results:
        if problem.shape.spatial:
            return {"dst": functional.local_response_norm(src, *parameters)}
        return {"dst": functional.local_response_norm(src.unsqueeze(2), *parameters).squeeze(2)}

    compute = gradients(forward(), {"src": src}, device) if problem.dir == "BWD_D" else forward
    return device.plan("local_response_norm", compute)
