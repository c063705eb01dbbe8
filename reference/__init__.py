"""The math of each primitive in float64 numpy. Arrays are in logical order: N, C, spatial."""

from . import conv, pool
from .window import Axis

__all__ = ["Axis", "conv", "pool"]
