"""An operation on two tensors, either of which may broadcast."""

import numpy as np

from . import post_ops
from .window import Array, Float64Array


def forward(algorithm: str, src0: Array, src1: Array) -> Float64Array:
    """The algorithms are those of binary post-ops. A comparison gives 1 or 0."""
    return post_ops.binary(algorithm, src0, src1)


def select(condition: Array, src0: Array, src1: Array) -> Float64Array:
    return np.asarray(np.where(condition != 0, src0, src1), np.float64)
