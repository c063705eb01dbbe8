"""A C kernel with a signature of its own, built through cffi and bound with the full protocol.

benchpy --backend=native,examples/c_kernel.py --eltwise --alpha=0.1 --tag=abx,aBx16b 8x60x28x28
"""

from collections.abc import Mapping
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from cffi import FFI

import benchpy

SIGNATURE = "void leaky_relu(size_t count, float slope, const float *in, float *out)"
BODY = """{
    for (size_t i = 0; i < count; i++)
        out[i] = in[i] > 0 ? in[i] : slope * in[i];
}"""

ffi = FFI()
ffi.cdef(f"{SIGNATURE};")
ffi.set_source("_leaky_relu", f"{SIGNATURE} {BODY}", extra_compile_args=["-O3"])
with TemporaryDirectory() as folder:
    lib: Any = ffi.dlopen(ffi.compile(tmpdir=folder))


def prepare(problem: Any, inputs: Mapping[str, np.ndarray], context: Any) -> benchpy.Plan:
    """Not timed. The plan's `run` is, so its arguments are bound here."""
    if problem.driver != "eltwise" or problem.alg != "relu" or problem.dir == "BWD_D":
        raise benchpy.Unsupported("only relu, forward")
    if problem.dt != "f32" or problem.attributes.post_ops:
        raise benchpy.Unsupported("only f32, without post-ops")
    # Flat, guarded buffers in the problem's layout. A block's padding is zero, and stays so.
    src, dst = context.tensor("src").data, context.tensor("dst").data
    pointers = (ffi.from_buffer("float[]", each) for each in (src, dst))
    run = partial(lib.leaky_relu, src.size, problem.alpha, *pointers)
    return benchpy.Plan("leaky_relu", run, context.outputs)
