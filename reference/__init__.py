"""The math of each primitive in float64 numpy. Arrays are in logical order: N, C, spatial."""

from . import bnorm, conv, eltwise, lrn, pool, reorder, rnn
from .window import Axis

__all__ = ["Axis", "bnorm", "conv", "eltwise", "lrn", "pool", "reorder", "rnn"]
