"""A correctness and performance harness for deep-learning primitives."""

# Nothing here may import numpy: a worker has to load oneDNN first.
from benchpy.errors import Unsupported

__all__ = ["Unsupported"]
__version__ = "0.1.0"
