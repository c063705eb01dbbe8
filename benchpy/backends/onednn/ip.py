"""oneDNN's inner product."""

from benchpy.backends.onednn.conv import prepare

__all__ = ["prepare"]
