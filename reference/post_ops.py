"""Binary post-ops. They combine the result so far with a tensor that broadcasts against it."""

from collections.abc import Callable

import numpy as np

from .window import Array, Float64Array

_FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "prelu": lambda values, slopes: np.where(values > 0, values, values * slopes),
}


def binary(algorithm: str, values: Array, operand: Array) -> Float64Array:
    """Apply one post-op. A comparison gives 1 or 0."""
    return np.asarray(_FUNCTIONS[algorithm](values.astype(np.float64), operand), np.float64)
