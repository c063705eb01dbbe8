"""PyTorch's operators, on the CPU or with CUDA. A case that it defines differently is skipped."""

import os
from importlib import import_module

from benchpy.backends.protocol import Backend
from benchpy.devices import cuda
from benchpy.errors import InputError

# ATen, oneDNN and MKL each choose their kernels once, from the environment.
_ISA_VARIABLES = ("ATEN_CPU_CAPABILITY", "ONEDNN_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS")
_ISA_NAMES = {
    "avx512": ("avx512", "AVX512_CORE_BF16", "AVX512"),
    "avx2": ("avx2", "AVX2", "AVX2"),
    "generic": ("default", "SSE41", "SSE4_2"),
}


def load(argument: str, isa: str) -> Backend:
    if argument:
        raise InputError("torch takes nothing after an @")
    os.environ.update(zip(_ISA_VARIABLES, _ISA_NAMES.get(isa, ()), strict=False))
    try:
        torch = import_module("torch")
    except (ImportError, OSError) as error:
        raise InputError(f"PyTorch was not found ({error}); run `pip install torch`") from error
    return Backend.of_package(f"PyTorch {torch.__version__}", __name__)._replace(
        copies_weights=True, find_gpu=cuda.find_gpu
    )
