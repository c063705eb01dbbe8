"""Each pass of a deconvolution is one of a convolution."""

from benchpy.backends.native.conv.conv import prepare

__all__ = ["prepare"]
