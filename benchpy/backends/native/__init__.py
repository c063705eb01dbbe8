"""benchpy's own C kernels. The modules here plan the work; benchpy/kernels/cpu does it."""

from benchpy import __version__
from benchpy.backends.protocol import Backend


def load(argument: str, isa: str) -> Backend:
    return Backend.of_package(f"benchpy {__version__}", __name__)
