"""The math of each primitive in float64 numpy. Arrays are in logical order: N, C, spatial."""

from . import (
    bnorm,
    concat,
    conv,
    deconv,
    eltwise,
    ip,
    lrn,
    matmul,
    pool,
    post_ops,
    reorder,
    rnn,
    sdpa,
    shuffle,
    softmax,
    sum,
)
from .window import Axis

__all__ = [
    "Axis",
    "bnorm",
    "concat",
    "conv",
    "deconv",
    "eltwise",
    "ip",
    "lrn",
    "matmul",
    "pool",
    "post_ops",
    "reorder",
    "rnn",
    "sdpa",
    "shuffle",
    "softmax",
    "sum",
]
