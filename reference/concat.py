"""Concatenation along one axis."""

from collections.abc import Sequence

import numpy as np

from .window import Array, Float64Array


def forward(
    sources: Sequence[Array], axis: int, scales: Sequence[float] | None = None
) -> Float64Array:
    """Multiply each source by its scale, and concatenate them in order."""
    pairs = zip(sources, scales or [1] * len(sources), strict=True)
    return np.concatenate([source.astype(np.float64) * scale for source, scale in pairs], axis)
