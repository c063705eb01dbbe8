"""An NVIDIA GPU as a device. It needs PyTorch, which this file alone does not import."""

from functools import cache
from importlib import import_module

from benchpy.devices.device import Gpu
from benchpy.errors import Unsupported

# The version that added the events which span all streams.
_OLDEST_DRIVER = 12050


def find_gpu(index: int) -> str:
    """Return the GPU's name, or raise Unsupported with what is missing."""
    torch = import_module("torch")
    if not torch.backends.cuda.is_built():
        raise Unsupported(f"no GPU: PyTorch {torch.__version__} is built without CUDA")
    if index >= (count := torch.cuda.device_count()):
        raise Unsupported(f"no such GPU: CUDA finds {count}")
    try:
        version = import_module("cuda.bindings.driver").cuDriverGetVersion()[1]
    except ImportError:
        raise Unsupported("guard pages on a GPU need `pip install cuda-bindings`") from None
    if version < _OLDEST_DRIVER:
        raise Unsupported("timing on a GPU needs a driver for CUDA 12.5 or later")
    return str(torch.cuda.get_device_name(index))


def use_gpu(index: int) -> Gpu:
    """Make a GPU the current one, and return it."""
    import_module("torch").cuda.set_device(index)
    return _opened(index)


@cache
def _opened(index: int) -> Gpu:
    gpu: Gpu = import_module(f"{__name__}.gpu").Cuda(index)
    return gpu
