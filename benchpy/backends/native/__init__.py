"""benchpy's own C kernels. The modules here plan the work; benchpy/kernels/cpu does it."""

from benchpy import __version__
from benchpy.backends.protocol import Backend
from benchpy.kernels import isa as instruction_sets


def load(argument: str, isa: str) -> Backend:
    backend, built = (
        Backend.of_package(f"benchpy {__version__}", __name__),
        instruction_sets.supported(),
    )
    kernels = instruction_sets.load(isa if isa in built else built[0])
    return backend if kernels.lib.has_threads() else backend._replace(fixed_threads=1)
