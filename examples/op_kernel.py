"""A kernel for an op of examples/ops.py.

benchpy --ops=examples/ops.py --backend=examples/op_kernel.py --add_rmsnorm --dt=f32,bf16 b64d4096
"""

from typing import Any

import numpy as np

import benchpy


@benchpy.kernel(dt="f32,bf16")
def add_rmsnorm(x: Any, residual: Any, weight: Any, eps: float) -> Any:
    h = np.add(x, residual, dtype=np.float32)
    mean_square = np.einsum("bd,bd->b", h, h)[:, None] / h.shape[1]
    h *= (mean_square + eps) ** -0.5
    h *= weight
    return h.astype(x.dtype, copy=False)
