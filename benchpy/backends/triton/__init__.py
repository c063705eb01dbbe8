"""benchpy's own kernels for GPUs. Each module here plans the launches for one driver."""

from importlib import import_module

from benchpy.backends.protocol import Backend
from benchpy.devices import cuda
from benchpy.errors import InputError


def load(argument: str, isa: str) -> Backend:
    if argument:
        raise InputError("triton takes nothing after an @")
    try:
        _, triton = map(import_module, ("torch", "triton"))
    except (ImportError, OSError) as error:
        raise InputError(f"{error}; it needs `pip install 'benchpy-dnn[gpu]'`") from error
    backend = Backend.of_package(f"benchpy's kernels on Triton {triton.__version__}", __name__)
    return backend._replace(find_gpu=cuda.find_gpu)
