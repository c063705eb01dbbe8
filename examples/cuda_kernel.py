"""Leaky relu in CUDA C, compiled with nvcc and called through ctypes.

benchpy --backend=examples/cuda_kernel.py --engine=gpu --eltwise --alpha=0.1 64x256x56x56
"""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import torch

import benchpy

SOURCE = """
__global__ void relu_kernel(const float *src, float *dst, long count, float alpha) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) dst[i] = src[i] > 0 ? src[i] : alpha * src[i];
}

extern "C" int relu(const float *src, float *dst, long count, float alpha, cudaStream_t stream) {
    relu_kernel<<<(count + 255) / 256, 256, 0, stream>>>(src, dst, count, alpha);
    return cudaGetLastError();
}
"""


@cache
def library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "relu.cu").write_text(SOURCE)
        command = "nvcc -O3 -arch=native -shared -Xcompiler -fPIC -o relu.so relu.cu"
        subprocess.run(command.split(), cwd=folder, check=True)
        return ctypes.CDLL(f"{folder}/relu.so")


@benchpy.kernel(arrays="torch", alg="relu")
def eltwise(src: torch.Tensor, dst: torch.Tensor, alpha: float) -> None:
    if not src.is_cuda:
        raise benchpy.Unsupported("it needs --engine=gpu")
    pointers = (ctypes.c_void_p(each.data_ptr()) for each in (src, dst))
    # Work belongs on PyTorch's current stream, where the caller's other work is.
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    if error := library().relu(
        *pointers, ctypes.c_long(src.numel()), ctypes.c_float(alpha), stream
    ):
        raise RuntimeError(f"the launch failed with CUDA error {error}")
