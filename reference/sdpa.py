"""Scaled dot-product attention: dst = softmax(query @ key / sqrt(D) + mask) @ value.

The last axes are query Sq x D, key D x Sk, value Sk x Dv and mask Sq x Sk. Any axis before those
is the heads. If key and value have fewer heads, consecutive query heads share one.
"""

import numpy as np

from .window import Array, Float64Array


def causal_mask(queries: Array, keys: int, offset: int = 0) -> Float64Array:
    """The rows for these query indices. Query i sees the keys up to i + offset."""
    return np.where(np.arange(keys) <= queries[:, None] + offset, 0, -np.inf)


def scores(query: Array, key: Array, mask: Array | None = None) -> Float64Array:
    found: Float64Array = np.asarray(query, np.float64) @ _for_each_head(key, query)
    found /= np.sqrt(query.shape[-1])
    return found if mask is None else found + mask


def probabilities(scores: Array) -> Float64Array:
    """A softmax over the keys. A row that is masked in full gets zeros."""
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    weights: Float64Array = np.exp(scores - np.where(top == -np.inf, 0, top))
    sums = weights.sum(-1, keepdims=True)
    weights /= np.where(sums == 0, 1, sums)
    return weights


def forward(query: Array, key: Array, value: Array, mask: Array | None = None) -> Float64Array:
    return probabilities(scores(query, key, mask)) @ _for_each_head(value, query)


def score_gradients(probabilities: Array, diff_probabilities: Array) -> Float64Array:
    mean = (probabilities * diff_probabilities).sum(-1, keepdims=True)
    return np.asarray(probabilities * (diff_probabilities - mean))


def backward(
    query: Array, key: Array, value: Array, diff_dst: Array, mask: Array | None = None
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """The gradients of query, key and value."""
    weights, diff_dst = probabilities(scores(query, key, mask)), np.asarray(diff_dst, np.float64)
    diff_scores = score_gradients(weights, diff_dst @ _for_each_head(value, query).mT)
    diff_scores /= np.sqrt(query.shape[-1])
    return (
        diff_scores @ _for_each_head(key, query).mT,
        _summed_over_sharers(query.mT @ diff_scores, key),
        _summed_over_sharers(weights.mT @ diff_dst, value),
    )


def _for_each_head(shared: Array, query: Array) -> Float64Array:
    wide = np.asarray(shared, np.float64)
    return wide.repeat(query.shape[-3] // wide.shape[-3], -3) if wide.ndim > 2 else wide


def _summed_over_sharers(gradient: Float64Array, shared: Array) -> Float64Array:
    if shared.ndim == 2:
        return gradient
    return np.asarray(gradient.reshape(*shared.shape[:-2], -1, *shared.shape[-2:]).sum(-3))
