"""The data and the bounds of a matrix product: a contraction's, with scales inside the sums."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from benchpy.drivers.matmul.shape import MatmulShape
from benchpy.numerics.bounds import (
    SMALLEST_NORMAL,
    UNIT_ROUNDOFF,
    conversion_error,
    cut_bound,
    sum_bound,
)
from benchpy.numerics.contraction import Contraction, Factor
from benchpy.numerics.contraction_data import data_sets_for, is_exact_on_signs, round_operands
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import CHUNK_ELEMENTS, Expectation, Tensors
from benchpy.numerics.long_sums import MISSING_TERM_HINT
from benchpy.numerics.operands import Operand
from benchpy.reference import matmul as reference
from benchpy.tensors import fills
from benchpy.tensors.dtypes import DATA_TYPES, Array, is_integer
from benchpy.tensors.spec import Kind, TensorSpec

# A thinner piece would make the reference's product slow.
_THINNEST_PIECE = 256
_CACHED_ELEMENTS = 1 << 15
# Weights of up to this many elements are converted whole.
_MOST_WHOLE_WEIGHTS = 1 << 23
# A factor counts as at least this large, so that the bound covers denormals flushed to zero.
_LEAST_SIZE = SMALLEST_NORMAL / UNIT_ROUNDOFF
# Whole numbers up to this are exact under any `--attr-fpmath`.
_LARGEST_EXACT_OPERAND = 256


def data_sets(
    sums: Contraction, operands: Mapping[str, Operand], specs: Mapping[str, TensorSpec]
) -> DataSets:
    sets, right = data_sets_for(sums, operands, specs, is_costly=False), sums.right
    usual, *others = sets.default
    bits = DATA_TYPES[right.spec.dtype].bits
    if is_integer(right.spec.dtype) and bits <= (4 if sums.has_integer_factors else 8):
        every_value = {right.name: fills.every_value(right.spec.dtype)}
        usual = usual._replace(own_fills={**usual.own_fills, **every_value})
    scales = {name: spec for name, spec in specs.items() if spec.kind is Kind.SCALES}
    if scales and not sums.sums_integers:
        # Large and small scales hide each other's terms, so one set has round scales too.
        others = [each for each in others if each.fill is not fills.signs]
        is_exact, own_fills = is_exact_on_signs(sums, sums.terms), round_operands(operands, scales)
        others.append(DataSet(fills.signs, own_fills, is_exact, hint=MISSING_TERM_HINT))
    return sets._replace(default=[usual, *others])


class _Operand(NamedTuple):
    """Part of a factor, with its zero points and scales applied."""

    values: Array
    # At least their magnitudes. A kernel may subtract a zero point's share from the finished sum.
    sizes: Array
    # If the scales are powers of two, the smallest of them. Otherwise, or if `--attr-fpmath` may
    # round the values, 0.
    step: float


def working_bytes(shape: MatmulShape) -> int:
    """Three float64 arrays for the factor that stays whole, and sixteen for a piece."""
    axis, step = _pieces(shape)
    piece = min(step, shape.dst[axis]) * _elements_per_index(shape, axis)
    return 8 * (3 * prod(shape.weights if axis == -2 else shape.src) + 16 * piece)


def expectations(
    sums: Contraction,
    shape: MatmulShape,
    operands: Mapping[str, Operand],
    inputs: Tensors,
    exact: bool,
) -> Iterator[Expectation]:
    axis, step = _pieces(shape)
    whole = _operand(sums, sums.right if axis == -2 else sums.left, operands, inputs, axis)
    for first in range(0, shape.dst[axis], step):
        part = slice(first, first + step)
        piece = _operand(
            sums, sums.left if axis == -2 else sums.right, operands, inputs, axis, part
        )
        left, right = (piece, whole) if axis == -2 else (whole, piece)
        bias = _part(inputs["bias"], axis, part) if sums.bias else None
        values = reference.forward(left.values, right.values, bias)
        found = Expectation("dst", values, 0.0, first, len(shape.dst) + axis)
        if sums.sums_integers:  # If a sum overflows s32, any result is allowed.
            for each, _ in _in_cache(found, axis):
                rounded = each._replace(bound=conversion_error(each.values))
                yield rounded.open_at(np.abs(each.values) >= 2**31)
            continue
        terms = sums.nonzero_terms(right.sizes) if right.sizes.size else 1
        # Before the scales, exact factors and their bias are multiples of 1/2.
        exact_limit = 2**22 * min(1, left.step * right.step) if exact else 0
        sizes = _Sizes(left, right, sums.terms, 1)
        squares = _Sizes(left, right, sums.terms, 2) if sums.operand_error else None
        for each, rows in _in_cache(found, axis):
            offsets = 0 if bias is None else _part(bias, -2, rows)
            magnitudes = sizes.of(rows) + np.abs(offsets)
            bound = _bound(sums, each.values, magnitudes, terms, exact_limit)
            if squares:
                norms = np.sqrt(squares.of(rows))
                cut = cut_bound(sums.operand_error, each.values - offsets, magnitudes, norms)
                bound = bound + cut * (magnitudes > exact_limit)
            yield each._replace(bound=bound)


def _in_cache(piece: Expectation, axis: int) -> Iterator[tuple[Expectation, slice]]:
    """Split a piece of rows further, because all later steps are quicker on what fits the cache."""
    count = piece.values.shape[-2]
    step = max(1, _CACHED_ELEMENTS * count // max(1, piece.values.size) if axis == -2 else count)
    for first in range(0, count, step):
        rows = slice(first, first + step)
        yield piece._replace(values=piece.values[..., rows, :], first=piece.first + first), rows


class _Sizes:
    """An upper bound on each sum of a power of the terms' magnitudes, without another product.

    Either each row counts at its largest value, or each column does.
    """

    def __init__(self, left: _Operand, right: _Operand, terms: int, power: int) -> None:
        def largest_and_total(sizes: Array, axis: int) -> tuple[Array, Array]:
            sizes = sizes if power == 1 else sizes**power
            largest, total = (
                sizes.max(axis, keepdims=True, initial=0),
                sizes.sum(axis, keepdims=True),
            )
            return largest + _LEAST_SIZE, total + terms * _LEAST_SIZE

        self._rows = largest_and_total(left.sizes, -1)
        self._columns = largest_and_total(right.sizes, -2)

    def of(self, rows: slice) -> Array:
        largest, total = (_part(each, -2, rows) for each in self._rows)
        found = np.minimum(largest * self._columns[1], total * self._columns[0])
        return np.asarray(found + _LEAST_SIZE)


def _bound(
    sums: Contraction, values: Array, magnitudes: Array, terms: int, exact_limit: float
) -> Array | float:
    """`sum_bound` has 16 roundings of every term, which leaves room for zero points and scales."""
    if magnitudes.max(initial=0) <= exact_limit:
        return 0.0
    bound = sum_bound(values, magnitudes, terms)
    if sums.tensor_cores:
        bound += sums.tensor_cores.bound(values, magnitudes, terms)
    return np.where(magnitudes <= exact_limit, 0, bound) if exact_limit else bound


def _operand(
    sums: Contraction,
    factor: Factor,
    operands: Mapping[str, Operand],
    inputs: Tensors,
    axis: int,
    part: slice = slice(None),
) -> _Operand:
    given = {
        each.kind: _quantizing(each, inputs[name], axis, part)
        for name, each in operands.items()
        if each.spec.belongs_to == factor.name
        and not (sums.sums_integers and each.kind == "scales")
    }
    stored = _part(inputs[factor.name], axis, part)
    if not given:
        values = stored.astype(np.float64)
        return _Operand(values, np.abs(values), 1)
    zero_points, scales = given.get("zero_points", np.zeros(())), given.get("scales", np.ones(()))
    sizes = np.abs(stored, dtype=np.float64)
    sizes += np.abs(zero_points)
    is_exact = (np.frexp(scales)[0] == 0.5).all() and not (
        sums.operand_error and sizes.max(initial=0) > _LARGEST_EXACT_OPERAND
    )
    sizes *= np.abs(scales)
    step = float(scales.min(initial=np.inf)) if is_exact else 0
    return _Operand(reference.dequantized(stored, zero_points, scales), sizes, step)


def _quantizing(operand: Operand, values: Array, axis: int, part: slice) -> Array:
    """The scales or zero points for part of their tensor, so that they broadcast against it."""
    if operand.block[axis] == 1:
        return operand.spread(_part(values, axis, part))
    return _part(operand.spread(values), axis, part)


def _part(values: Array, axis: int, part: slice) -> Array:
    if values.shape[axis] == 1:
        return values
    return values[..., part] if axis == -1 else values[..., part, :]


def _pieces(shape: MatmulShape) -> tuple[int, int]:
    """The reference splits src, or huge weights. Return that axis of dst, and a piece's size."""
    axis = -2 if prod(shape.weights) <= max(prod(shape.src), _MOST_WHOLE_WEIGHTS) else -1
    return axis, max(_THINNEST_PIECE, CHUNK_ELEMENTS // max(1, _elements_per_index(shape, axis)))


def _elements_per_index(shape: MatmulShape, axis: int) -> int:
    return prod(shape.batch) * max(shape.k, shape.n if axis == -2 else shape.m)
