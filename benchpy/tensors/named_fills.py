"""What `--fill` does to a driver's usual data. Each change keeps the tensor's type."""

from collections.abc import Callable, Sequence

import numpy as np

from benchpy.tensors import fills
from benchpy.tensors.dtypes import BY_NUMPY_NAME, Array

Change = Callable[[np.random.Generator, Array], Array]

DEFAULT = "default"
NAMES = (DEFAULT, "special", "offset", "negative", "constant", "extreme")

# Zeros of either sign, and denormals of f32 and bf16.
TINY = (0.0, -0.0, 2.0**-149, -(2.0**-130), 3 * 2.0**-128)
NON_FINITE = (np.nan, np.inf, -np.inf)
# With a mean this many times the spread, E[x^2] - E[x]^2 keeps only 8 of a variance's 24 bits.
FAR_MEAN = 256
# This is far beyond the range of f16, but a long sum of its squares still fits f32.
_HUGE = 2.0**40
_WHOLE_NUMBER_LIMIT = 2**15 - 1
# The factors of small and of large inputs. A product of three such values still fits f32.
_SMALL, _LARGE = 2.0**-30, 2.0**20
_NARROW_FACTORS = {
    **dict.fromkeys(("float16", "float8_e5m2"), (2.0**-10, 2.0**8)),
    "float8_e4m3fn": (2.0**-5, 2.0**4),
    "float4_e2m1fn": (0.5, 2.0),
}


def negative(rng: np.random.Generator, values: Array) -> Array:
    return values if values.dtype.kind == "u" else np.asarray(-np.abs(values))


def offset(rng: np.random.Generator, values: Array) -> Array:
    if _is_integer(values):
        return np.asarray(np.iinfo(values.dtype).max - values % 8, values.dtype)
    mean = min(FAR_MEAN / 2 * largest(values), _limit(values) / 2)
    return np.asarray(values + np.float32(mean), values.dtype)


def constant(rng: np.random.Generator, values: Array) -> Array:
    """Fill with one value of three significant bits.

    A value with more bits would round in the same direction at every step of a sum.
    """
    fraction, exponent = np.frexp(values.ravel()[:1].astype(np.float64))
    return np.full_like(values, np.ldexp(np.trunc(fraction * 8), exponent - 3).sum())


def extreme(rng: np.random.Generator, values: Array) -> Array:
    """Use an integer type's whole range, including its limits. Floats get 16-bit integers."""
    high = int(min(_WHOLE_NUMBER_LIMIT, _limit(values)))
    low = -high
    if _is_integer(values):
        low, high = np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
    whole = rng.integers(low, high, values.shape, np.int32, endpoint=True)
    return fills.sprinkled(rng, whole, [low, high]).astype(values.dtype)


def ends(rng: np.random.Generator, values: Array) -> Array:
    """Use only an integer type's two extremes, whose products overflow a narrow sum soonest."""
    limits = np.iinfo(values.dtype)
    palette = np.array([limits.min or limits.max - 1, limits.max], values.dtype)
    return palette.take(rng.integers(2, size=values.shape, dtype=np.uint8))


def huge(rng: np.random.Generator, values: Array) -> Array:
    scale = min(_HUGE, _limit(values) / 2) / (largest(values) or 1)
    return (values * np.float64(scale)).astype(values.dtype)


def tiny(rng: np.random.Generator, values: Array) -> Array:
    return fills.sprinkled(rng, values, TINY)


def zeros(rng: np.random.Generator, values: Array) -> Array:
    """Make about a quarter of the values zero, and at least one."""
    return planted(rng, fills.sprinkled(rng, values, [0.0, -0.0]), [0])


def small(rng: np.random.Generator, values: Array) -> Array:
    return _times(values, _NARROW_FACTORS.get(values.dtype.name, (_SMALL, _LARGE))[0])


def large(rng: np.random.Generator, values: Array) -> Array:
    return _times(values, _NARROW_FACTORS.get(values.dtype.name, (_SMALL, _LARGE))[1])


def few_large(rng: np.random.Generator, values: Array) -> Array:
    """Insert four values far above the others, which is as much as a recurrence can take."""
    return values if _is_integer(values) else planted(rng, values, [9.3, -8.7, 4.1, -5.9])


def coarse(rng: np.random.Generator, values: Array) -> Array:
    """Keep only a few round values, so that inputs and results are often exactly equal."""
    if _is_integer(values):
        return np.asarray(np.sign(values) * (values & 2), values.dtype)
    step = 2.0 ** np.ceil(np.log2(largest(values[np.isfinite(values)]) or 1)) / 2
    return np.asarray(np.trunc(values.astype(np.float64) * 1.5 / step) * step).astype(values.dtype)


def modest(rng: np.random.Generator, values: Array) -> Array:
    """Magnitudes of at most 3, whose results fit a narrow type."""
    if _is_integer(values):
        return np.asarray(np.sign(values) * (values % 3 + 1), values.dtype)
    return _times(values, min(1, 2 / 2.0 ** np.ceil(np.log2(largest(values) or 1))))


def wide(rng: np.random.Generator, values: Array) -> Array:
    """Multiply each value by a power of two of its own, from 2^-8 to 2^8."""
    scaled = values.astype(np.float64) * 2.0 ** rng.integers(-8, 9, values.shape)
    return np.asarray(scaled.clip(-_limit(values), _limit(values)), values.dtype)


def not_zero(rng: np.random.Generator, values: Array) -> Array:
    values[values == 0] = largest(values) or 1
    return values


def few_non_finite(rng: np.random.Generator, values: Array) -> Array:
    """Insert four non-finite values, so few that most sums stay finite."""
    return planted(rng, values, [*NON_FINITE, np.nan])


def every_magnitude(rng: np.random.Generator, values: Array, top: int = 120) -> Array:
    """Mix in magnitudes from denormals to 2^top, and special values. Some usual values remain.

    This suits primitives in which each output depends on one input.
    """
    anything = fills.spread(rng, values.shape, -127, top).clip(-_limit(values), _limit(values))
    mixed = np.where(rng.integers(2, size=values.shape, dtype=bool), anything, values)
    special_values = [*NON_FINITE, *TINY]
    return planted(
        rng, fills.sprinkled(rng, mixed.astype(values.dtype), special_values), special_values
    )


def planted(rng: np.random.Generator, values: Array, special_values: Sequence[float]) -> Array:
    """Insert each special value once, as far as there is room.

    The first one becomes the last element, where a vector loop handles its tail.
    """
    if flat_size := values.size:
        others = rng.choice(flat_size - 1, min(flat_size, len(special_values)) - 1, replace=False)
        places = [flat_size - 1, *others]
        values.flat[places] = special_values[: len(places)]
    return values


def largest(values: Array) -> float:
    """The largest magnitude, without a copy of the tensor."""
    return max(float(values.max()), -float(values.min()), 0.0) if values.size else 0.0


def _times(values: Array, factor: float) -> Array:
    """Scale floats. Integers stay as they are."""
    if _is_integer(values):
        return values
    limit = _limit(values)
    return np.asarray((values.astype(np.float32) * factor).clip(-limit, limit), values.dtype)


def _is_integer(values: Array) -> bool:
    return values.dtype.kind in "iu"


def _limit(values: Array) -> float:
    is_narrow = values.dtype.name in _NARROW_FACTORS
    return BY_NUMPY_NAME[values.dtype.name].largest_finite if is_narrow else 2.0**127


PLAIN: dict[str, Change] = {each.__name__: each for each in (offset, negative, constant)}
