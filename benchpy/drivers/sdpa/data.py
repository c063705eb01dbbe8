"""The data that attention is checked on. Its bugs hide unless the scores have the right shape."""

from collections.abc import Callable
from functools import partial
from math import log, prod, sqrt

import numpy as np

from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.expectation import Tensors
from benchpy.tensors import fills, named_fills, uneven
from benchpy.tensors.dtypes import Array

Shape = tuple[int, ...]

_MASKED_SHARE = 0.25
# With queries this large, a few keys take nearly all the weight of each row.
_PEAKED = 8
# The first channel adds this to each score, times a number from -9 to 2 that depends on the key.
# exp overflows f32 from 89 on, and is 0 even in f64 below -746.
_LARGE = 128
# A sum of 1 in bf16 loses a term below 2^-8, and in f16 one below 2^-11. With these gaps between
# the first score and the others, that is what one key adds, or a block of up to 512.
_GAPS = log(2**8), log(2**17)


def data_sets(derive: Callable[[Tensors], Tensors] | None, has_f16: bool) -> DataSets:
    """`derive` computes the dst that a backward pass reads."""

    def of(hint: str, **own_fills: fills.Fill) -> DataSet:
        return DataSet(own_fills={"mask": _mask} | own_fills, derive=derive, hint=hint)

    usual = of("")
    default = [
        usual,
        of(
            "These scores are flat, and each key adds to one channel. Look for a missing key.",
            query=fills.scaled(2.0**-8),
            value=_one_channel_each,
        ),
        of(
            "These scores are peaked, and a buffer mask has finite values too.",
            query=fills.scaled(_PEAKED),
            mask=_mask_with_finite_values,
        ),
        of(
            "These scores are large and rising. Look for an overflow or a missing rescale.",
            query=_with_large_first_channel,
            key=partial(_with_ramp, -1, 2),
            mask=_mask_with_hidden_rows,
        ),
        of(
            "These scores are far below zero, and fall with the key. Look for a wrong maximum.",
            query=_with_large_first_channel,
            key=partial(_with_ramp, -8, -9),
            mask=_mask_with_hidden_rows,
        ),
        of(
            "In these scores the first key has most of the weight, and the others add little "
            "each. Look for a sum or a maximum that is kept in 16 bits.",
            query=_with_gaps_to_the_first_key,
            key=_with_a_first_key,
            value=fills.scaled(1, signed=False),
        ),
    ]
    special = [usual.changed("query", named_fills.tiny, named_fills.few_non_finite)]
    domains = {"mask": lambda rng, values: _mask(rng, values.shape).astype(values.dtype)}
    found = DataSets(default, "query", special, domains=domains, large=named_fills.few_large)
    if derive and has_f16:  # The scores' gradients may be kept in f16, which outliers overflow.
        return found._replace(unevenness=(uneven.patches, named_fills.few_large))
    return found


def _mask(rng: np.random.Generator, shape: Shape) -> Array:
    """0 or minus infinity, as in benchdnn. Each row has at least one 0."""
    is_masked = rng.random(shape, np.float32) < _MASKED_SHARE
    is_masked[..., :1] &= ~is_masked.all(-1, keepdims=True)
    return np.where(is_masked, np.float32(-np.inf), np.float32(0))


def _mask_with_finite_values(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(_mask(rng, shape) + 4 * fills.dense(rng, shape))


def _mask_with_hidden_rows(rng: np.random.Generator, shape: Shape) -> Array:
    """Each row hides a run of its first keys, as a sliding window does. Some hide all."""
    queries, keys = shape[-2:]
    first_visible = rng.integers(max(1, keys), size=(*shape[:-1], 1))
    if queries > 1:
        first_visible[..., rng.integers(queries) :: 7, :] = keys
    return np.where(np.arange(keys) < first_visible, np.float32(-np.inf), _mask(rng, shape))


def _one_channel_each(rng: np.random.Generator, shape: Shape) -> Array:
    """The keys take turns among the channels, with signs that alternate within each channel.

    A sum then has few terms and is small, so even a 16-bit result shows each of them.
    """
    keys, channels = shape[-2:]
    turns, channel = np.divmod(np.arange(keys)[:, None], max(1, channels))
    signs = fills.signs(rng, (*shape[:-2], 1, channels))
    return np.asarray((channel == np.arange(channels)) * (1 - turns % 2 * 2) * signs, np.float32)


def _with_large_first_channel(rng: np.random.Generator, shape: Shape) -> Array:
    query = fills.dense(rng, shape)
    query[..., 0] = _LARGE * sqrt(shape[-1])
    return query


def _with_ramp(first: float, last: float, rng: np.random.Generator, shape: Shape) -> Array:
    key = fills.dense(rng, shape)
    key[..., 0, :] = np.linspace(first, last, shape[-1])
    return key


def _with_gaps_to_the_first_key(rng: np.random.Generator, shape: Shape) -> Array:
    query, rows = fills.scaled(1 / 16)(rng, shape), prod(shape[:-1])
    gaps = np.linspace(*_GAPS, rows + 2)[1:-1]
    query[..., 0] = rng.permutation(gaps).reshape(shape[:-1]) * sqrt(shape[-1])
    return query


def _with_a_first_key(rng: np.random.Generator, shape: Shape) -> Array:
    key = fills.dense(rng, shape)
    key[..., 0, :] = np.where(np.arange(shape[-1]), -1, 0)
    return key
