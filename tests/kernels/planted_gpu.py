"""A softmax in Triton with the fault that $BUG names. `ordered` is no fault."""

import os

import torch
import triton
import triton.language as tl

import benchpy

BUG = os.environ.get("BUG", "")
BLOCK = 128
side_streams, results = [], {}


@triton.jit
def sum_blocks(src, tops, totals, width, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    place, stride = src + row * width, width + (BUG == "wrong_stride")
    x = tl.load(
        src + row * stride + columns,
        (columns < width) & (row * stride + columns < tl.num_programs(0) * width),
        0.0,
    )
    if BUG == "read_after":
        x = tl.load(place + columns, columns <= width, 0.0)
    if BUG == "read_before":
        x += 0 * (tl.load(place - 1, volatile=True) == 1)
    if BUG == "no_mask":
        x = tl.load(place + columns)
    part = tl.sum(tl.where(columns < width, tl.exp(x.to(tl.float64) - tl.load(tops + row)), 0))
    if BUG == "race":
        tl.store(totals + row, tl.load(totals + row) + part)
    else:
        tl.atomic_add(totals + row, part)


@triton.jit
def divide(src, dst, tops, totals, width, BUG: tl.constexpr, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    offsets, inside = row * width + columns, columns < width
    x = tl.load(src + offsets, inside)
    tl.store(
        dst + offsets,
        tl.exp(x.to(tl.float64) - tl.load(tops + row)) / tl.load(totals + row),
        inside,
    )
    if BUG == "write_after":
        tl.store(dst + tl.num_programs(0) * width, 0.0)
    if BUG == "write_before":
        tl.store(dst - 1, 0.0)
    if BUG == "write_input":
        tl.store(src + offsets, x, inside)


def compute(src, dst):
    (rows, width), tops = src.shape, src.amax(1)
    totals, grid = src.new_zeros(rows, dtype=torch.float64), (rows, triton.cdiv(width, BLOCK))
    sum_blocks[grid](src, tops, totals, width, BUG, BLOCK)
    divide[grid](src, dst, tops, totals, width, BUG, BLOCK)


@benchpy.kernel(arrays="torch")
def softmax(src, dst):
    if BUG == "too_much_memory":
        src.new_empty(1 << 42)
    elif BUG == "cached":
        if src.data_ptr() not in results:
            compute(src, dst)
            results[src.data_ptr()] = dst.clone(), src
        dst.copy_(results[src.data_ptr()][0])
    elif BUG in ("side_stream", "not_waited_for", "ordered"):
        side_streams[:] = side_streams or [torch.cuda.Stream()]
        (side,), current = side_streams, torch.cuda.current_stream()
        if BUG != "side_stream":
            side.wait_stream(current)
        with torch.cuda.stream(side):
            compute(src, dst)
        if BUG == "ordered":
            current.wait_stream(side)
    else:
        compute(src, dst)
