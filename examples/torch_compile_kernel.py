"""Swish through torch.compile, which fuses it and so rounds a bf16 result only once.

benchpy --backend=examples/torch_compile_kernel.py --eltwise --alg=swish --alpha=1 --dt=bf16 64x999
"""

import torch

import benchpy

# Past this many variants PyTorch would run the function eagerly. Each rank and type is one.
torch.compiler.config.recompile_limit = 256


@benchpy.kernel(arrays="torch", dt="f32,bf16", alg="swish")
@torch.compile(dynamic=True, fullgraph=True)
def eltwise(src: torch.Tensor, alpha: float) -> torch.Tensor:
    """It compiles in its first call, which is a check and is not timed."""
    return src * torch.sigmoid(alpha * src)
