"""PyTorch's reductions."""

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.torch.binding import Binding, Results
from benchpy.drivers.reduction import NORMS, Reduction
from benchpy.numerics.expectation import Tensors

_OPERATORS = {"max": torch.amax, "min": torch.amin, "sum": torch.sum, "mean": torch.mean}


def prepare(problem: Reduction, _: Tensors, context: Context) -> Plan:
    axes, has_root = problem.axes, "power_p" not in problem.alg
    is_composite = problem.alg not in _OPERATORS
    binding = Binding(problem, context, is_composite)
    src = binding.tensor("src")

    def product() -> Results:
        dst = src
        for axis in axes:
            dst = dst.prod(axis, keepdim=True)
        return {"dst": dst}

    def norm() -> Results:
        if has_root and not problem.eps:
            return {"dst": torch.linalg.vector_norm(src, problem.p, axes, keepdim=True)}
        total = src.abs().pow(problem.p).sum(axes, keepdim=True)
        total = (
            total.clamp_min(problem.eps) if problem.alg.endswith("_max") else total + problem.eps
        )
        return {"dst": total.pow(1 / problem.p) if has_root else total}

    if is_composite:
        return binding.plan(*(("norm", norm) if problem.alg in NORMS else ("prod", product)))
    operator = _OPERATORS[problem.alg]
    return binding.plan(operator.__name__, lambda: {"dst": operator(src, axes, keepdim=True)})
