"""Each pass of a deconvolution is a pass of a convolution, so conv's planner serves both."""

from benchpy.backends.native.conv.conv import prepare

__all__ = ["prepare"]
