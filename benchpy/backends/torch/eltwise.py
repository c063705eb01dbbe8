"""PyTorch's element-wise functions."""

from collections.abc import Callable

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results, gradients
from benchpy.backends.torch.epilogue import activation, require
from benchpy.drivers.eltwise import Eltwise
from benchpy.numerics.bounds import as_f32
from benchpy.numerics.expectation import Tensors

_aten = torch.ops.aten

# The backward passes that read dst. Each takes diff_dst, dst, alpha and beta.
_FROM_DST: dict[str, Callable[[torch.Tensor, torch.Tensor, float, float], torch.Tensor]] = {
    "relu": lambda dy, y, a, b: _aten.leaky_relu_backward(dy, y, a, True),
    "elu": lambda dy, y, a, b: _aten.elu_backward(dy, a, 1, 1, True, y),
    "tanh": lambda dy, y, a, b: _aten.tanh_backward(dy, y),
    "logistic": lambda dy, y, a, b: _aten.sigmoid_backward(dy, y),
    "exp": lambda dy, y, a, b: dy * y,
    "sqrt": lambda dy, y, a, b: dy / (2 * y),
    "clip_v2": lambda dy, y, a, b: _aten.hardtanh_backward(dy, y, a, b),
}


def prepare(problem: Eltwise, _: Tensors, context: Context) -> Plan:
    name, is_backward = problem.alg.removesuffix("_dst"), problem.dir == "BWD_D"
    alpha, beta = as_f32(problem.alpha), as_f32(problem.beta)
    function = activation(name, alpha, beta)
    require(name != "clip" or not is_backward, "passes clamp's gradient at its lower end too")
    binding = Binding(problem, context, is_composite=is_backward or name in ("linear", "pow"))
    data = binding.tensor(problem.data_name)

    def forward() -> Results:
        return {"dst": function(data)}

    if not is_backward:
        return binding.plan(name, forward)
    if problem.data_name == "dst":
        operands = (binding.tensor("diff_dst"), data, alpha, beta)
        return binding.plan(name, lambda: {"diff_src": _FROM_DST[name](*operands)})
    data.requires_grad_()
    return binding.plan(name, gradients(forward(), {"src": data}, binding))
