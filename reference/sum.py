"""The weighted sum of tensors of one shape."""

from collections.abc import Sequence

import numpy as np

from .window import Array, Float64Array


def forward(sources: Sequence[Array], scales: Sequence[float]) -> Float64Array:
    total = np.zeros(sources[0].shape)
    for source, scale in zip(sources, scales, strict=True):
        total += scale * source.astype(np.float64)
    return total
