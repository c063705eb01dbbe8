"""A C kernel behind a plain function. It is compiled when benchpy loads this file.

benchpy --backend=native,examples/c_softmax_kernel.py --softmax 64x1000
"""

from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from cffi import FFI

import benchpy

SIGNATURE = "void softmax_rows(size_t rows, size_t width, const float *in, float *out)"
BODY = """{
    for (size_t row = 0; row < rows; row++, in += width, out += width) {
        float top = -INFINITY, sum = 0;
        for (size_t i = 0; i < width; i++)
            top = in[i] > top ? in[i] : top;
        for (size_t i = 0; i < width; i++)
            sum += out[i] = expf(in[i] - top);
        for (size_t i = 0; i < width; i++)
            out[i] /= sum;
    }
}"""

ffi = FFI()
ffi.cdef(f"{SIGNATURE};")
ffi.set_source("_softmax", f"#include <math.h>\n{SIGNATURE} {BODY}", libraries=["m"])
with TemporaryDirectory() as folder:
    lib: Any = ffi.dlopen(ffi.compile(tmpdir=folder))


@benchpy.kernel(axis="0,1,2,3,4", where=lambda p: p.axis == len(p.shape.dims) - 1)
def softmax(src: np.ndarray, dst: np.ndarray) -> None:
    """Both arrays are f32 and C-contiguous, because no other type or tag is declared."""
    width = src.shape[-1]
    pointers = (ffi.from_buffer("float[]", each.data) for each in (src, dst))
    lib.softmax_rows(src.size // max(width, 1), width, *pointers)
