"""Matrix product: dst[..., m, n] = bias + sum over k of src[..., m, k] * weights[..., k, n].

A batch dimension of size 1 broadcasts, on either side.
"""

import numpy as np

from .window import Array, Float64Array


def forward(src: Array, weights: Array, bias: Array | None = None) -> Float64Array:
    dst: Float64Array = np.asarray(src, np.float64) @ np.asarray(weights, np.float64)
    return dst if bias is None else dst + bias


def dequantized(
    values: Array, zero_points: Array | float = 0, scales: Array | float = 1
) -> Float64Array:
    """The real values of a quantized operand. The other two broadcast against it."""
    real = np.subtract(values, zero_points, dtype=np.float64)
    real *= scales
    return real
