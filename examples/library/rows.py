"""One back-end file for every build of a C library. In this folder:

cc -O3 -shared -fPIC rows.c -o old.so
cc -O3 -shared -fPIC -DSLOWER rows.c -o new.so
benchpy gate rows.py@old.so rows.py@new.so -- --eltwise --alg=linear --alpha=2 --beta=1 100x512
"""

import ctypes
from pathlib import Path
from typing import Any

import benchpy

library = ctypes.CDLL(str(Path(benchpy.backend_argument() or "old.so").resolve()))
library.linear.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int64] * 2 + [ctypes.c_float] * 2


def prepare(problem: Any, inputs: Any, context: Any) -> benchpy.Plan:
    if problem.driver != "eltwise" or problem.alg != "linear" or not problem.is_forward:
        raise benchpy.Unsupported("only linear, forward")
    if problem.dt != "f32" or problem.tag != "abx" or problem.inplace or problem.post_ops:
        raise benchpy.Unsupported("only plain f32, not in place, without post-ops")
    src, dst = context.tensor("src").data, context.tensor("dst").data
    width = problem.shape.dims[-1] or 1
    arguments = src, dst, src.size // width, width, problem.alpha, problem.beta
    return benchpy.Plan("linear", benchpy.bind(library.linear, *arguments), context.outputs)
