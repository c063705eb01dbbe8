"""PyTorch's local response normalization, which is made of other operators."""

from torch.nn import functional

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results, gradients
from benchpy.backends.torch.epilogue import require
from benchpy.drivers.lrn import Lrn
from benchpy.numerics.expectation import Tensors


def prepare(problem: Lrn, _: Tensors, context: Context) -> Plan:
    require(problem.alg == "ACROSS", "normalizes across channels only")
    require(problem.shape.ls % 2, "gives a window of even size one channel more")
    binding, (_axes, *parameters) = Binding(problem, context, is_composite=True), problem.parameters
    require(problem.dt == "f32" or binding.is_gpu, "lacks the 16-bit average that its lrn needs")
    src = binding.tensor("src").requires_grad_(problem.dir == "BWD_D")

    def forward() -> Results:
        if problem.shape.spatial:
            return {"dst": functional.local_response_norm(src, *parameters)}
        return {"dst": functional.local_response_norm(src.unsqueeze(2), *parameters).squeeze(2)}

    compute = gradients(forward(), {"src": src}, binding) if problem.dir == "BWD_D" else forward
    return binding.plan("local_response_norm", compute)
