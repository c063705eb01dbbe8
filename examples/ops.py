"""Two fused ops. Each function is a reference, and benchpy derives the tolerances from it.

benchpy --ops=examples/ops.py --backend=torch --swiglu --dir=FWD_D,BWD_D b64d4096
"""

from typing import Any

import numpy as np

import benchpy


@benchpy.op(x="B,D", residual="B,D", weight="D", eps=1e-6)
def add_rmsnorm(x: Any, residual: Any, weight: Any, eps: float) -> Any:
    h = x + residual
    return h / np.sqrt(np.mean(h * h, axis=-1, keepdims=True) + eps) * weight


@benchpy.op(gate="B,D", up="B,D", arrays="torch")
def swiglu(gate: Any, up: Any) -> Any:
    return gate * gate.sigmoid() * up
