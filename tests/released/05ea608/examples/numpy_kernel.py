"""A kernel in the simple form: one function per driver, which writes its outputs in place.

benchpy --backend=native,examples/numpy_kernel.py --pool --alg=max,avg_p alexnet
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import benchpy


def pool(problem: Any, tensors: dict[str, np.ndarray]) -> None:
    if problem.dir == "BWD_D" or problem.alg == "avg_np":
        raise benchpy.Unsupported("only max and avg_p, forward")
    if any(problem.dilation) or problem.dt != ("f32", "f32") or problem.attributes.post_ops:
        raise benchpy.Unsupported("only f32, without dilation or post-ops")
    ends = list(zip(problem.padding, np.maximum(problem.right_padding, 0), strict=True))
    if problem.alg == "max" and (np.max(ends, axis=1) >= problem.kernel).any():
        raise benchpy.Unsupported("a window lies wholly in padding")

    src, dst = tensors["src"], tensors["dst"]
    padding = -np.inf if problem.alg == "max" else 0
    padded = np.pad(src, [(0, 0), (0, 0), *ends], constant_values=padding)
    windows = sliding_window_view(padded, problem.kernel, axis=tuple(range(2, src.ndim)))
    places = (
        slice(0, n * step, step) for n, step in zip(dst.shape[2:], problem.strides, strict=True)
    )
    reduce = np.max if problem.alg == "max" else np.mean
    with np.errstate(invalid="ignore"):
        dst[...] = reduce(windows[:, :, *places], axis=tuple(range(src.ndim, windows.ndim)))
