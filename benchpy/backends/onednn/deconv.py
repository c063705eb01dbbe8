"""oneDNN's deconvolution."""

from benchpy.backends.onednn.conv import prepare

__all__ = ["prepare"]
