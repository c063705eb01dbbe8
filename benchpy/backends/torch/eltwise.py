"""PyTorch's element-wise functions."""

from collections.abc import Callable
from math import isclose

import torch
from torch.nn import functional

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.device import Device, Results, gradients, require
from benchpy.drivers.bounds import as_f32
from benchpy.drivers.data import Tensors
from benchpy.drivers.eltwise import Eltwise

_aten = torch.ops.aten

# Of x, alpha and beta.
_FUNCTIONS: dict[str, Callable[[torch.Tensor, float, float], torch.Tensor]] = {
    "relu": lambda x, a, b: functional.leaky_relu(x, a) if a else x.relu(),
    "elu": lambda x, a, b: functional.elu(x, a),
    "tanh": lambda x, a, b: x.tanh(),
    "logistic": lambda x, a, b: x.sigmoid(),
    "exp": lambda x, a, b: x.exp(),
    "sqrt": lambda x, a, b: x.sqrt(),
    "clip": lambda x, a, b: x.clamp(a, b),
    "clip_v2": lambda x, a, b: functional.hardtanh(x, a, b),
    "abs": lambda x, a, b: x.abs(),
    "square": lambda x, a, b: x.square(),
    "linear": lambda x, a, b: x * a + b,
    "log": lambda x, a, b: x.log(),
    "pow": lambda x, a, b: x.pow(b) if a == 1 else x.pow(b) * a,
    "soft_relu": lambda x, a, b: functional.softplus(x, a),
    "swish": lambda x, a, b: functional.silu(x),
    "mish": lambda x, a, b: functional.mish(x),
    "gelu_erf": lambda x, a, b: functional.gelu(x),
    "gelu_tanh": lambda x, a, b: functional.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda x, a, b: functional.hardsigmoid(x),
    "hardswish": lambda x, a, b: functional.hardswish(x),
    "round": lambda x, a, b: x.round(),
}
# Of diff_dst, dst, alpha and beta.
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
    require(name != "swish" or alpha == 1, "has swish only with alpha 1")
    is_usual = isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5
    require(not name.startswith("hard") or is_usual, f"has {name} only with alpha 1/6 and beta 0.5")
    require(name != "clip" or not is_backward, "passes clamp's gradient at its lower end too")
    device = Device(problem, context)
    data = device.tensor(problem.data_name)

    def forward() -> Results:
        return {"dst": _FUNCTIONS[name](data, alpha, beta)}

    if not is_backward:
        return device.plan(name, forward)
    if problem.data_name == "dst":
        operands = (device.tensor("diff_dst"), data, alpha, beta)
        return device.plan(name, lambda: {"diff_src": _FROM_DST[name](*operands)})
    data.requires_grad_()
    return device.plan(name, gradients(forward(), {"src": data}, device))
