"""Plans a shuffle: join.c for long runs, reorder.c for a large transposition, else shuffle.c."""

from math import prod

import numpy as np

from benchpy.backends.native.common import copies
from benchpy.backends.native.common.kernels import (
    Call,
    Fields,
    ceil_div,
    kernels_at_most,
    round_up,
    task_size,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.native.movement import join
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.shuffle import Shuffle
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import tags
from benchpy.tensors.dtypes import DATA_TYPES, Array
from benchpy.tensors.layout import Layout

# The PIXELS of shuffle.c.
_STEP_PIXELS = 8
# Shorter runs go to shuffle.c, which treats their elements as more channels.
_SHORTEST_RUN = 8
# A smaller matrix does not repay what reorder.c spends on each transposition. Elements of 32 bits
# need no conversion there, so for them half of this side is enough.
_SMALLEST_MATRIX, _SHORTEST_SIDE = 192, 16


def prepare(problem: Shuffle, _: Tensors, context: Context) -> Plan:
    program, dims, axis = Program(problem, context), problem.shape.dims, problem.axis
    layout = Layout.from_tag(problem.tag, dims)
    if [each.stride for each in layout.dim_blocks[axis][1:]] not in ([], [1]):
        layout = Layout.from_tag(tags.plain_with_last([axis], len(dims)), dims)
    (outer, *blocks), length = layout.dim_blocks[axis], dims[axis]
    order, rows = _source_order(problem), _rows(problem)
    has_dwords = DATA_TYPES[program.specs[problem.data_names[0]].dtype].bits == 32
    side = _SHORTEST_SIDE // 2 if has_dwords else _SHORTEST_SIDE
    is_large = length >= _SMALLEST_MATRIX and min(rows, length // rows) >= side
    is_transposition = is_large and not blocks and outer.stride == 1
    if prod(dims) and (is_transposition or rows in (1, length)):
        return program.plan(f"{context.isa}:pieces", *_as_copy(program, problem, layout))
    if not prod(dims) or (not blocks and outer.stride >= _SHORTEST_RUN):
        source, target = (program.buffer(name, layout) for name in problem.data_names)
        size = outer.stride
        runs = [join.Run(source, each * size, size, length * size) for each in order.tolist()]
        return program.plan(f"{context.isa}:runs", join.bind(runs, target, context))

    source, target = (
        program.buffer(name, layout, dirties_padding=name == problem.data_names[1])
        for name in problem.data_names
    )
    slab = outer.size * outer.stride
    if blocks:
        block = blocks[0].size
        sources, targets = (
            each // block * outer.stride + each % block for each in (order, np.arange(length))
        )
        images, pixels, step, run = layout.size // slab, outer.stride // block, block, block
        if pixels < _STEP_PIXELS < images and layout.size == prod(dims):
            # Images then take the place of pixels, which share the work on the tables.
            sources, targets = (
                np.add.outer(np.arange(pixels) * block, x).ravel() for x in (sources, targets)
            )
            images, pixels, step = 1, images, slab
    else:
        sources, targets = (
            np.add.outer(order * outer.stride, np.arange(outer.stride)).ravel(),
            np.arange(slab),
        )
        images, pixels, step, run = 1, layout.size // slab, slab, slab
    kernels = kernels_at_most(context.isa, run)
    task_pixels = ceil_div(task_size(layout.size, context.threads), len(sources))
    fields = _tables(sources, targets, run, kernels.lanes) | {
        "threads": context.threads,
        "element_bytes": source.itemsize,
        "images": images,
        "image_step": slab,
        "pixels": pixels,
        "pixel_step": step,
        "task_pixels": round_up(task_pixels, _STEP_PIXELS),
        "ahead": _STEP_PIXELS * step,
        "in": source,
        "out": target,
    }
    return program.plan(f"{kernels.isa}:permutes", kernels.bind("shuffle_run", fields))


def _rows(problem: Shuffle) -> int:
    """The output's axis is a matrix of so many rows, and the input's is its transpose."""
    length = problem.shape.dims[problem.axis]
    return length // problem.group if problem.dir == "BWD_D" else problem.group


def _as_copy(program: Program, problem: Shuffle, layout: Layout) -> list[Call]:
    """For an axis that is innermost, or that keeps its order."""
    source, target = (program.buffer(name, layout)[: layout.size] for name in problem.data_names)
    rows, length = _rows(problem), problem.shape.dims[problem.axis]
    if 1 < rows < length:
        source = source.reshape(-1, length // rows, rows).swapaxes(1, 2)
    target = target.reshape(source.shape)
    return copies.copy(copies.view_tensor(source), copies.view_tensor(target), program.context)


def _source_order(problem: Shuffle) -> Array:
    """For each index along the axis of the output, the index that it is read from."""
    length, rows = problem.shape.dims[problem.axis], _rows(problem)
    return np.arange(length).reshape(length // max(rows, 1), rows).T.ravel()


def _tables(sources: Array, targets: Array, run: int, lanes: int) -> Fields:
    """The tables of shuffle.c. Element i moves from offset `sources[i]` to `targets[i]`.

    The targets are contiguous in runs of `run` elements.
    """
    vectors, loads, permutations = [], list[tuple[int, int]](), []
    for start in range(0, len(sources), run):
        for first in range(start, min(start + run, len(sources)), lanes):
            wanted = sources[first : min(first + lanes, start + run)].tolist()
            left, before = sorted(wanted), len(loads)
            while left:
                offset = left[0]
                taken = [each for each in left if each < offset + lanes]
                left = left[len(taken) :]
                loads.append((offset, taken[-1] - offset + 1))
                picked = [each - offset if each in taken else -1 for each in wanted]
                permutations.append(picked + [-1] * (lanes - len(wanted)))
            vectors.append((targets[first], len(wanted), len(loads) - before))
    return {
        "vector_count": len(vectors),
        "vectors": np.array(vectors, np.int64),
        "loads": np.array(loads, np.int64),
        "permutations": np.array(permutations, np.int32),
    }
