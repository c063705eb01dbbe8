"""An inner product in numba, with an optional bias.

benchpy --backend=native,examples/numba_kernel.py --ip --dir=FWD_B,FWD_I mb16ic256oc100
"""

import numba
import numpy as np

import benchpy


@benchpy.kernel(where=lambda problem: len(problem.shape.src) == 2)
@numba.njit
def ip(
    src: np.ndarray, weights: np.ndarray, dst: np.ndarray, bias: np.ndarray | None = None
) -> None:
    """numba checks no index, so one that is out of range meets a guard page."""
    for image in range(dst.shape[0]):
        for output in range(dst.shape[1]):
            total = np.float32(0) if bias is None else bias[output]
            for channel in range(src.shape[1]):
                total += src[image, channel] * weights[output, channel]
            dst[image, output] = total
