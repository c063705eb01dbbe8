"""Plans resampling.c: the weights along each axis, and the shuffles for narrow pixels."""

from math import prod
from typing import NamedTuple

import numpy as np

from benchpy.backends.native.common.kernels import (
    CACHE_LINE_FLOATS,
    Fields,
    ceil_div,
    kernels_for,
    round_up,
    scratch,
    task_size,
)
from benchpy.backends.native.common.program import Program
from benchpy.backends.protocol import Context, Plan
from benchpy.drivers.resampling import Resampling
from benchpy.numerics.expectation import Tensors
from benchpy.tensors.dtypes import Array

# Setting up a row of fewer vectors takes longer than shuffling it.
_SHORT_ROW = 2
# In floats. The tables of such a row stay in L2.
_LONGEST_JOINED_ROW = 1 << 14
# For each axis, the number of inputs and of outputs.
_Sizes = list[tuple[int, int]]


class _Terms(NamedTuple):
    """A sparse matrix: for each term its output, input and weight. They are sorted by output."""

    outputs: Array
    inputs: Array
    weights: Array


def prepare(problem: Resampling, _: Tensors, context: Context) -> Plan:
    kernels, program, shape = kernels_for(context.isa), Program(problem, context), problem.shape
    tag, channels = _layout(program, problem)
    source, target = problem.data_names
    axes = [(1, 1)] * (3 - len(shape.axes)) + shape.axes
    terms = [_terms(*each, problem.alg == "linear") for each in axes]
    if problem.dir == "BWD_D":
        axes, terms = [each[::-1] for each in axes], list(map(_transposed, terms))
    is_narrow = 2 * channels <= kernels.lanes
    is_nearest = problem.alg != "linear"
    has_short_rows = max(axes[2]) * channels < _SHORT_ROW * kernels.lanes
    # Linear weights of two axes would multiply the number of terms.
    gains = has_short_rows and (is_nearest or axes[2] == (1, 1))
    if is_narrow and gains and max(axes[1]) * max(axes[2]) * channels <= _LONGEST_JOINED_ROW:
        axes, terms = _with_rows_joined(axes, terms)
    planes = shape.mb * ceil_div(shape.ic, channels)
    rows = planes * prod(out_size for _, out_size in axes[:2])
    work = planes * channels * max(prod(shape.inputs), prod(shape.outputs))
    row_floats = round_up(max(axes[2]) * channels, CACHE_LINE_FLOATS)
    batch = kernels.lib.RESAMPLING_BATCH
    task_rows = max(1, rows * task_size(work, context.threads) // max(1, work))
    data = program.source(source, program.layout(source, tag))
    out = program.target(target, program.layout(target, tag))
    is_copy = is_nearest and problem.dir != "BWD_D" and data["type"] == out["type"]
    fields = {
        "threads": context.threads,
        "planes": planes,
        "channels": channels,
        "task_rows": round_up(task_rows, batch) if is_narrow else task_rows,
        "axes": [_interpolation(*both) for both in zip(terms, axes, strict=True)],
        "shuffles": _shuffles(terms[2], axes[2], channels, context) if is_narrow else {},
        "copies": is_copy and not is_narrow,
        "in": data,
        "out": out,
        "scratch": program.floats(
            context.threads * batch * kernels.lib.RESAMPLING_ROWS * row_floats
        ),
        "row_floats": row_floats,
    }
    impl = f"{context.isa}:{'shuffles' if is_narrow else 'channels'}"
    return program.plan(impl, kernels.bind("resampling_run", fields))


def _layout(program: Program, problem: Resampling) -> tuple[str, int]:
    """The tag that the kernel works in, and how many channels are innermost in it."""
    layouts = [program.layout(name, problem.tag) for name in problem.data_names]
    block = layouts[0].channel_block or 1
    for tag, channels in (("abx", 1), (f"aBx{block}b", block)):
        is_wasteful = channels == 1 and all(each.matches_tag("axb") for each in layouts)
        if all(each.matches_tag(tag) for each in layouts) and not is_wasteful:
            return tag, channels
    return "axb", problem.shape.ic


def _terms(in_size: int, out_size: int, is_linear: bool) -> _Terms:
    """Positions are found in whole numbers, in units of 1 / (2 * out_size), so ties are exact."""
    outputs, unit = np.arange(out_size), 2 * out_size
    centres = (2 * outputs + 1) * in_size
    if not is_linear:
        return _Terms(outputs, centres // unit, np.ones(out_size, np.float32))
    below, rest = np.divmod((centres - out_size).clip(0, (in_size - 1) * unit), unit)
    weights = np.stack([unit - rest, rest], 1).ravel() / unit
    inputs, is_used = np.stack([below, below + 1], 1).ravel(), weights > 0
    return _Terms(outputs.repeat(2)[is_used], inputs[is_used], weights[is_used].astype(np.float32))


def _transposed(terms: _Terms) -> _Terms:
    order = np.argsort(terms.inputs, kind="stable")
    return _Terms(terms.inputs[order], terms.outputs[order], terms.weights[order])


def _with_rows_joined(axes: _Sizes, terms: list[_Terms]) -> tuple[_Sizes, list[_Terms]]:
    """Make each slice one long row. Only shuffles can take its terms, which are not consecutive."""
    (depth, height, width), (slices, rows, columns) = axes, terms
    joined = _Terms(
        np.add.outer(rows.outputs * width[1], columns.outputs).ravel(),
        np.add.outer(rows.inputs * width[0], columns.inputs).ravel(),
        np.multiply.outer(rows.weights, columns.weights).ravel(),
    )
    order = np.argsort(joined.outputs, kind="stable")
    return (
        [(1, 1), depth, (height[0] * width[0], height[1] * width[1])],
        [_terms(1, 1, False), slices, _Terms(*(each[order] for each in joined))],
    )


def _interpolation(terms: _Terms, sizes: tuple[int, int]) -> Fields:
    starts = np.searchsorted(terms.outputs, np.arange(sizes[1] + 1))
    return {
        "in_size": sizes[0],
        "out_size": sizes[1],
        "starts": starts,
        "firsts": terms.inputs.take(starts[:-1], mode="clip"),
        "weights": terms.weights,
    }


def _shuffles(terms: _Terms, sizes: tuple[int, int], channels: int, context: Context) -> Fields:
    """Cut the inputs of each vector of outputs into windows of one vector.

    A window needs as many shuffles as any one output has terms in it.
    """
    lanes = kernels_for(context.isa).lanes
    outputs, inputs = (np.add.outer(x * channels, np.arange(channels)).ravel() for x in terms[:2])
    order = np.lexsort((inputs, outputs))
    outputs, inputs, weights = outputs[order], inputs[order], terms.weights.repeat(channels)[order]
    vectors, count = outputs // lanes, ceil_div(sizes[1] * channels, lanes)
    bases = np.full(count, sizes[0] * channels)
    np.minimum.at(bases, vectors, inputs)
    offsets = inputs - (inputs - bases[vectors]) % lanes
    offsets = np.minimum(offsets, max(0, sizes[0] * channels - lanes))
    # A term's rank counts the earlier terms of its output in its window.
    numbers = np.arange(len(outputs))
    is_first = (np.diff(outputs, prepend=-1) != 0) | (np.diff(offsets, prepend=-1) != 0)
    ranks = numbers - np.maximum.accumulate(np.where(is_first, numbers, 0))
    keys, shuffles = np.unique(np.stack([vectors, offsets, ranks], 1), axis=0, return_inverse=True)
    tables = scratch(context, 2 * len(keys) * lanes * 4)[: 2 * len(keys) * lanes * 4].reshape(2, -1)
    tables.fill(0)
    places = shuffles.ravel() * lanes + outputs % lanes
    tables[0].view(np.int32)[places], tables[1].view(np.float32)[places] = inputs - offsets, weights
    return {
        "starts": np.searchsorted(keys[:, 0], np.arange(count + 1)),
        "offsets": np.ascontiguousarray(keys[:, 1]),
        "lanes": tables[0],
        "weights": tables[1],
    }
