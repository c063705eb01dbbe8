"""Scales and post-ops in PyTorch: each is a separate operator after the primitive's own."""

from collections.abc import Callable
from functools import partial
from math import isclose

import torch
from torch.nn import functional

from benchpy.errors import Unsupported
from benchpy.numerics.epilogue import Step

Function = Callable[[torch.Tensor], torch.Tensor]

# Each function takes x, alpha and beta.
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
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
OPERATORS = {
    "min": torch.minimum,
    "max": torch.maximum,
    "prelu": lambda x, slopes: torch.where(x > 0, x, x * slopes),
}


def require(condition: object, difference: str) -> None:
    if not condition:
        raise Unsupported(f"PyTorch {difference}")


def activation(name: str, alpha: float, beta: float) -> Function:
    require(name != "swish" or alpha == 1, "has swish only with alpha 1")
    is_usual = isclose(alpha, 1 / 6, rel_tol=1e-7) and beta == 0.5
    require(not name.startswith("hard") or is_usual, f"has {name} only with alpha 1/6 and beta 0.5")
    return partial(_FUNCTIONS[name], a=alpha, b=beta)


def function_of(step: Step, tensor: Callable[[str], torch.Tensor | None], rank: int) -> Function:
    """`tensor` finds an operand by its name."""
    operand = tensor(step.operand)
    if (step.kind, step.alpha) == ("relu", 0):  # In place, as models usually do it.
        return lambda x: x.relu_()
    if operand is None:
        return activation(step.kind, step.alpha, step.beta)
    if step.kind == "sum":
        return lambda x: x.add_(operand - step.beta if step.beta else operand, alpha=step.alpha)
    shaped = operand if step.axis is None else operand.view(step.operand_shape(rank))
    shaped = shaped.view(()) if shaped.numel() == 1 else shaped
    if (condition := tensor(step.condition)) is not None:
        return lambda x: torch.where(condition != 0, x, shaped.to(x.dtype))
    combine = OPERATORS.get(step.kind) or getattr(torch, step.kind)
    return lambda x: combine(x, shaped.float()).to(x.dtype)
