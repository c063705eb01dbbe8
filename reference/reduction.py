"""Reductions along some axes, which keep a size of 1."""

from collections.abc import Callable

import numpy as np

from .window import Array, Float64Array

_PLAIN: dict[str, Callable[..., Array]] = {
    "max": np.max,
    "min": np.min,
    "sum": np.sum,
    "mul": np.prod,
    "mean": np.mean,
}


def forward(
    algorithm: str, src: Array, axes: tuple[int, ...], p: float = 1, eps: float = 0
) -> Float64Array:
    values = src.astype(np.float64)
    if algorithm in _PLAIN:
        return np.asarray(_PLAIN[algorithm](values, axes, keepdims=True))
    return norm(algorithm, (np.abs(values) ** p).sum(axes, keepdims=True), p, eps)


def norm(algorithm: str, total: Array, p: float, eps: float) -> Float64Array:
    """Finish a norm from the sum of |src|^p. eps is inside the root."""
    total = np.maximum(total, eps) if algorithm.endswith("_max") else total + eps
    return np.asarray(total if "power_p" in algorithm else total ** (1 / p))
