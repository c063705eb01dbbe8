"""Plans the pooling kernels."""

from math import prod

import torch

from benchpy.backends.protocol import Context, Plan
from benchpy.backends.triton.launch import Launch, programs, tile
from benchpy.backends.triton.program import Program
from benchpy.drivers.pool import Pool
from benchpy.kernels.gpu import pool
from benchpy.numerics.expectation import Tensors

# With one channel each lane has an address of its own to compute, so the tile is smaller.
_TILE, _PLANAR_TILE, _GLOBAL_TILE = 1024, 512, 2048
_LARGEST_CELL = (2, 2)
_UNIT_AXIS = pool.Axis(1, 1, 1, 1, 0, 1, 1, 1, 1)


def prepare(problem: Pool, _: Tensors, context: Context) -> Plan:
    program, shape, is_backward = Program(problem, context), problem.shape, problem.dir == "BWD_D"
    tag = program.first_match("diff_dst" if is_backward else "dst", "axb", "abx")
    tag = program.first_match("diff_src" if is_backward else "src", tag, "axb", "abx")
    images, channels = (shape.mb, shape.ic) if tag == "axb" else (shape.mb * shape.ic, 1)
    d, h, w = _axes(problem)
    common = {"ALG": problem.alg, "D": d, "H": h, "W": w, "argmax": None}
    elements = _TILE if channels > 1 else _PLANAR_TILE

    is_global = all(
        (x.output, x.kernel, x.padding, x.step) == (1, x.input, 0, 1) for x in (d, h, w)
    )
    if is_global and problem.alg != "max" and not is_backward:
        spans = tile(_GLOBAL_TILE, images, prod(problem.kernel), channels)
        arguments = program.tensors(("src", "dst"), tag)
        arguments |= dict(zip(("IMAGES", "PIXELS", "C"), spans, strict=True))
        launch = Launch(pool.global_average, programs(spans[0], spans[2]), arguments)
        return program.plan("global", launch)

    if problem.alg == "max" and problem.dir != "FWD_I":
        tap_type = torch.uint8 if prod(problem.kernel) <= 256 else torch.int32
        common["argmax"] = program.scratch(prod(shape.dst), tap_type)
    if not is_backward or problem.alg == "max":
        has_empty_windows = not all(axis.tap_counts().all() for axis in shape.axes)
        pixels, lanes = tile(elements, images * prod(shape.dst[2:]), channels)
        arguments = common | program.tensors(("src", "dst"), tag) | {"PIXELS": pixels, "C": lanes}
        arguments["EMPTY"] = problem.lowest if has_empty_windows else None
        forward = Launch(pool.forward, programs(pixels, lanes), arguments)
        if not is_backward:
            return program.plan("windows", forward)
        program.run_untimed(forward)

    cells, lanes = tile(elements, images * d.input * h.cells * w.cells, channels)
    arguments = (
        common | program.tensors(("diff_dst", "diff_src"), tag) | {"CELLS": cells, "C": lanes}
    )
    return program.plan("gather", Launch(pool.backward, programs(cells, lanes), arguments))


def _axes(problem: Pool) -> list[pool.Axis]:
    axes = []
    for axis, largest in zip(reversed(problem.shape.axes), (*_LARGEST_CELL, 1), strict=False):
        windows = min(-(-axis.extent // axis.stride), axis.output)
        cell = axis.stride if axis.stride <= largest else 1
        cells = -(-axis.input // cell)
        axes.append(pool.Axis(*axis[:5], axis.dilation + 1, windows, cell, cells))
    return [*axes, _UNIT_AXIS, _UNIT_AXIS][2::-1]
