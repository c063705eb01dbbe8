"""Softmax in Triton, on a GPU or in its interpreter. On both, a stray load meets a guard page.

benchpy --backend=examples/triton_kernel.py --engine=gpu --softmax --dt=f32,f16 4096x1000
TRITON_INTERPRET=1 benchpy --backend=examples/triton_kernel.py --mode=C --softmax --dt=f32,f16 8x100
"""

import torch
import triton
import triton.language as tl

import benchpy


@triton.jit
def softmax_row(src: tl.tensor, dst: tl.tensor, width: int, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(src + offsets, mask=inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(dst + offsets, powers / tl.sum(powers, axis=0), mask=inside)


# bf16 is left out, because the interpreter truncates where a GPU rounds.
@benchpy.kernel(arrays="torch", dt="f32,f16", where=lambda problem: len(problem.shape.dims) == 2)
def softmax(src: torch.Tensor, dst: torch.Tensor) -> None:
    rows, width = src.shape
    softmax_row[(rows,)](src, dst, width, BLOCK=triton.next_power_of_2(width))
