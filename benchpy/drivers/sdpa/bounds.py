"""The right values and the error bounds of attention, one block of queries at a time.

An error e in a score is a relative error of e in its weight, and of up to e in the sum of the
weights. These add up linearly here, because rows of keys may be alike. Roundings to a 16-bit type
are far larger, and a linear bound on them would hide a missing key. They are independent, so they
add up as a root sum of squares.
"""

from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np

from benchpy.numerics import drift
from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, sum_bound
from benchpy.numerics.expectation import CHUNK_ELEMENTS, Expectation, Tensors
from benchpy.numerics.precision import NARROW_ROUNDOFFS
from benchpy.numerics.tensor_cores import TensorCores
from benchpy.reference import sdpa as reference
from benchpy.tensors.dtypes import Array

# Eight standard deviations of a rounding error that is uniform within its limit. Flash attention on
# a GPU has been measured at 1.9 of these units.
_DEVIATIONS = 8 / sqrt(3)
# A subtraction of the maximum, the scale and log2(e) each round at up to twice the largest score.
_SCORE_ROUNDINGS = 8
# exp may be good to only 4 ulp, and a weight is then rescaled and divided.
_WEIGHT_ROUNDINGS = 32
# The largest error in a subnormal f16.
_F16_TINY = 2.0**-25
_FEWEST_ROWS = 64


class Allowance(NamedTuple):
    """The relative errors that the types and the options allow."""

    # In each operand of a product.
    operands: float = 0
    # In each intermediate tensor.
    intermediates: float = 0
    # In the probabilities, and in the gradients of the scores.
    probabilities: float = 0
    # In the dst that a backward pass reads.
    dst: float = 0
    tensor_cores: TensorCores | None = None

    @property
    def of_products(self) -> float:
        return self.operands * (2 + self.operands)

    def of_sums(self, sums: Array, magnitudes: Array, terms: Array | int) -> Array:
        bound = sum_bound(sums, magnitudes, terms)
        return (
            bound + self.tensor_cores.bound(sums, magnitudes, terms) if self.tensor_cores else bound
        )


class _Block(NamedTuple):
    """Some queries of one head, against all keys."""

    rows: tuple[int, int, slice]
    key_head: tuple[int, int]
    query: Array
    key: Array
    value: Array
    probabilities: Array
    # For each row: the relative error of its probabilities, and how many roundings their sum has.
    error: Array
    roundings: Array


class Attention:
    def __init__(self, inputs: Tensors, causal_offset: int | None, allowance: Allowance) -> None:
        self._inputs, self._causal_offset, self._allowance = inputs, causal_offset, allowance
        query = inputs["query"]
        # A row with a NaN must be NaN. With an infinity, its result depends on the algorithm.
        self._has_nan = np.asarray(np.isnan(query).any(-1, keepdims=True))
        self._is_open = ~np.isfinite(query).all(-1, keepdims=True)
        self._query = np.where(self._is_open, 0, query)
        self._dst_shape = (*query.shape[:-1], inputs["value"].shape[-1])

    def values(self) -> Array:
        dst = np.empty(self._dst_shape, np.float32)
        for block in self._blocks():
            dst[block.rows] = block.probabilities @ block.value
        return np.where(self._is_open, np.float32(np.nan), dst)

    def results(self) -> Iterator[Expectation]:
        values, bound = np.empty((2, *self._dst_shape))
        for block in self._blocks():
            weights, allowance = block.probabilities, self._allowance
            found, sizes = weights @ block.value, weights @ np.abs(block.value)
            error = (block.error + allowance.of_products) * sizes
            error += self._of_sum(found, sizes, block.roundings)
            error += self._of_narrowing(found, sizes, weights, block.value)
            values[block.rows], bound[block.rows] = found, error
        yield self._for_queries("dst", values, bound)

    def gradients(self) -> Iterator[Expectation]:
        of_query = np.zeros((2, *self._query.shape))
        of_key = _Totals(self._inputs["key"].mT.shape)
        of_value = _Totals(self._inputs["value"].shape)
        for block in self._blocks():
            diff_dst = self._inputs["diff_dst"][block.rows].astype(np.float64)
            scale, weights = 1 / sqrt(block.query.shape[-1]), block.probabilities
            diff_scores, errors, narrowed_mean = self._score_gradients(block, diff_dst)
            key, query = scale * block.key.T, scale * block.query

            found, sizes = diff_scores @ key, np.abs(diff_scores) @ np.abs(key)
            error = errors @ np.abs(key) + narrowed_mean * np.abs(weights @ key)
            error += self._of_sum(found, sizes, len(key))
            error += self._of_narrowing(found, sizes, diff_scores, key)
            of_query[(slice(None), *block.rows)] = found, error

            # The means of different rows have independent errors.
            spread = self._narrowed_squares(diff_scores) + np.square(weights * narrowed_mean)
            of_key.add(block.key_head, diff_scores, errors, spread, query)
            errors = weights * (block.error + self._allowance.of_products)
            of_value.add(block.key_head, weights, errors, self._narrowed_squares(weights), diff_dst)
        yield self._for_queries("diff_query", *of_query)
        batch, key_heads = of_key.values.shape[:2]
        is_reached = (
            self._is_open.reshape(batch, key_heads, -1, 1).any(2, keepdims=True) if batch else False
        )
        terms = self._query.shape[1] // key_heads * self._query.shape[2]
        for name, totals in (("diff_key", of_key), ("diff_value", of_value)):
            bound = totals.errors + self._of_sum(totals.values, totals.sizes, terms)
            bound += np.sqrt(totals.spread) + 2 * self._roundoff * np.abs(totals.values)
            if self._roundoff == NARROW_ROUNDOFFS["f16"]:
                # Flash kernels store the gradient from each head that shares a key, and then add.
                bound += _F16_TINY * (self._query.shape[1] // key_heads)
            parts = (totals.values.mT, bound.mT) if name == "diff_key" else (totals.values, bound)
            yield Expectation(name, *parts).open_at(is_reached | ~np.isfinite(parts[1]))

    def _blocks(self) -> Iterator[_Block]:
        (batch, heads, queries, _), inputs = self._query.shape, self._inputs
        key_heads, keys = inputs["key"].shape[1], inputs["key"].shape[-1]
        step = max(_FEWEST_ROWS, CHUNK_ELEMENTS // max(1, keys))
        for key_head in np.ndindex(batch, key_heads):
            key, value = (inputs[name][key_head].astype(np.float64) for name in ("key", "value"))
            longest_key = np.linalg.norm(key, axis=0).max(initial=0)
            for member, part in np.ndindex(heads // key_heads, -(-queries // step)):
                image, head = key_head[0], key_head[1] * (heads // key_heads) + member
                rows = image, head, slice(part * step, min(queries, (part + 1) * step))
                query = self._query[rows].astype(np.float64)
                scores = reference.scores(query, key, self._mask(rows, keys))
                weights = reference.probabilities(scores)
                self._has_nan[rows] &= weights.any(-1, keepdims=True)
                # An addition errs by no more than its term.
                roundings = (
                    np.minimum(weights, UNIT_ROUNDOFF).sum(-1, keepdims=True) / UNIT_ROUNDOFF
                )
                error = self._of_probabilities(query, longest_key, scores, roundings)
                yield _Block(
                    rows, (image, key_head[1]), query, key, value, weights, error, roundings
                )

    def _mask(self, rows: tuple[int, int, slice], keys: int) -> Array | None:
        if self._causal_offset is not None:
            queries = np.arange(rows[2].start, rows[2].stop)
            return reference.causal_mask(queries, keys, self._causal_offset)
        if "mask" not in self._inputs:
            return None
        return np.broadcast_to(self._inputs["mask"], (*self._query.shape[:-1], keys))[rows]

    def _of_probabilities(
        self, query: Array, longest_key: float, scores: Array, roundings: Array
    ) -> Array:
        """The magnitudes of a score's terms add up to at most the product of the two lengths."""
        depth, allowance = query.shape[-1], self._allowance
        magnitudes = np.linalg.norm(query, axis=-1, keepdims=True) * longest_key / sqrt(depth)
        largest = np.abs(scores).max(-1, keepdims=True, initial=0, where=scores > -np.inf)
        error = allowance.of_sums(largest, magnitudes, depth) + allowance.of_products * magnitudes
        error += UNIT_ROUNDOFF * (_SCORE_ROUNDINGS * largest + _WEIGHT_ROUNDINGS)
        # The product, its scaling and the sum with the mask may each be a tensor.
        error += allowance.intermediates * 3 * (largest + (4 if "mask" in self._inputs else 0))
        return np.asarray(np.expm1(np.minimum(2 * error, 64)) + UNIT_ROUNDOFF * roundings)

    def _score_gradients(self, block: _Block, diff_dst: Array) -> tuple[Array, Array, Array]:
        """Return dS = P * (dP - mean), its errors, and the error that 16 bits leave in each mean.

        A kernel may compute the mean as sum(P * dP), or as sum(dO * O) from the stored dst.
        """
        weights, allowance = block.probabilities, self._allowance
        diff_weights = diff_dst @ block.value.T
        terms, dst_terms = weights * diff_weights, diff_dst * (weights @ block.value)
        mean = np.abs(terms.sum(-1, keepdims=True))
        longest_value = np.linalg.norm(block.value, axis=-1).max(initial=0)
        magnitudes = np.linalg.norm(diff_dst, axis=-1, keepdims=True) * longest_value
        largest = np.abs(diff_weights).max(-1, keepdims=True, initial=0)
        of_diff = allowance.of_sums(largest, magnitudes, diff_dst.shape[-1])
        of_diff += allowance.of_products * magnitudes + allowance.intermediates * largest
        of_mean = block.error * np.abs(terms).sum(-1, keepdims=True) + 2 * of_diff
        of_mean += UNIT_ROUNDOFF * block.roundings * np.abs(dst_terms).sum(-1, keepdims=True)
        relative = block.error + allowance.of_products + 2 * allowance.intermediates
        errors = weights * (relative * (np.abs(diff_weights) + mean) + of_diff + of_mean)
        narrowed_mean = np.zeros_like(mean)
        for roundoff, each in ((self._roundoff, terms), (allowance.dst, dst_terms)):
            if roundoff:
                spread = _DEVIATIONS * np.linalg.norm(each, axis=-1, keepdims=True) + 2 * mean
                narrowed_mean += roundoff * np.minimum(
                    spread, 2 * np.abs(each).sum(-1, keepdims=True)
                )
                if roundoff == NARROW_ROUNDOFFS["f16"]:
                    narrowed_mean += _F16_TINY * magnitudes * (_DEVIATIONS * sqrt(len(block.value)))
        return reference.score_gradients(weights, diff_weights), errors, narrowed_mean

    @property
    def _roundoff(self) -> float:
        return max(self._allowance.probabilities, self._allowance.intermediates)

    def _of_sum(self, sums: Array, sizes: Array, terms: Array | int) -> Array:
        flushed = SMALLEST_NORMAL / UNIT_ROUNDOFF
        bound = self._allowance.of_sums(sums, sizes, terms) + drift.of_signed_terms(
            sums, sizes, terms
        )
        return np.asarray(bound + flushed)

    def _narrowed_squares(self, weights: Array) -> Array:
        """The square of the bound on each weight's roundings."""
        squares = np.square(self._roundoff * weights)
        if self._roundoff == NARROW_ROUNDOFFS["f16"]:
            squares += np.square(np.minimum(np.abs(weights), _F16_TINY))
        return np.asarray(_DEVIATIONS**2 * squares)

    def _of_narrowing(
        self, sums: Array, sizes: Array, weights: Array, factor: Array
    ) -> Array | float:
        """Equal weights round the same way, and so may their sum. That scales the whole result.

        If a few weights have all the mass, the worst case is tighter: each is rounded once, and the
        sum of the rounded weights errs as much.
        """
        if not self._roundoff:
            return 0.0
        error = np.sqrt(self._narrowed_squares(weights) @ np.square(factor))
        if self._roundoff == NARROW_ROUNDOFFS["f16"]:
            error += _F16_TINY * np.abs((weights != 0) @ factor)
        error += 2 * self._roundoff * np.abs(sums)
        if self._allowance.intermediates:
            return np.asarray(error)
        worst = self._roundoff * (1 + self._roundoff) * (sizes + np.abs(sums))
        if self._roundoff == NARROW_ROUNDOFFS["f16"]:
            worst += _F16_TINY * ((weights != 0) @ np.abs(factor) + len(factor) * np.abs(sums))
        return np.asarray(np.minimum(error, worst))

    def _for_queries(self, name: str, values: Array, bound: Array) -> Expectation:
        values = np.where(self._has_nan, np.nan, values)
        found = Expectation(name, values, bound, may_be_non_finite=self._has_nan)
        return found.open_at((self._is_open | ~np.isfinite(bound)) & ~self._has_nan)


class _Totals:
    """Sums over the queries of weights times a factor, for each key."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.values, self.sizes, self.errors, self.spread = np.zeros((4, *shape))

    def add(
        self, head: tuple[int, int], weights: Array, errors: Array, spread: Array, factor: Array
    ) -> None:
        """`errors` are the weights' linear errors, and `spread` the squares of their others."""
        self.values[head] += weights.T @ factor
        self.sizes[head] += np.abs(weights).T @ np.abs(factor)
        self.errors[head] += errors.T @ np.abs(factor)
        if spread.any():
            self.spread[head] += spread.T @ np.square(factor)
