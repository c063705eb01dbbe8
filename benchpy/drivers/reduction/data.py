"""The data that reductions are checked on. In each, one term has to matter in its own way."""

from functools import partial

import numpy as np

from benchpy.drivers.base.reduced_lines import ReducedLines
from benchpy.numerics.data_sets import DataSet, DataSets
from benchpy.numerics.long_sums import MISSING_TERM_HINT, PROBE_HINT, Probes, balanced, probes
from benchpy.tensors import fills, named_fills
from benchpy.tensors.dtypes import Array, is_integer, is_signed

# One of this many equal terms shows in every output type.
_FEW_TERMS = 16
# One of this many is 500 roundings of their sum in f32.
_F32_TERMS = 1 << 15
# The factors other than ±1 in a product: of floats, and of integers up to 3.
_FACTORS, _INTEGER_FACTORS = 12, 4
_ONE_SIGN_HINT = "All of this data has one sign. Look for a result that starts from zero."
_PEAK_HINT = "In this data one value of each line stands out. Look for a missing element."
_EPS_HINT = "In this data the sum is about as large as eps."


def data_sets(
    algorithm: str, lines: ReducedLines, source: str, output: str, p: float, eps: float
) -> DataSets:
    if not lines.number:
        return DataSets()
    if algorithm in ("max", "min"):
        return DataSets(_for_extremes(-1 if algorithm == "min" else 1, lines, source))
    if algorithm == "mul":
        return DataSets(_for_products(lines, source), uneven=())
    default, is_norm = [DataSet()], algorithm.startswith("norm")
    if lines.length > _FEW_TERMS or is_integer(source):
        if is_signed(source) and not is_norm:
            signs = {"src": balanced(lines.axes)}
            default.append(DataSet(own_fills=signs, exact=True, hint=MISSING_TERM_HINT))
        else:
            live = _F32_TERMS if output in ("f32", "s32") else _FEW_TERMS
            default += _probing(lines, live, PROBE_HINT, _ones, 0, exact=True)
    if algorithm == "mean" and lines.length > _FEW_TERMS:  # One term shows the divisor.
        default += _probing(lines, 1, PROBE_HINT, fills.whole(100, signed=False), 0)[:1]
    if algorithm == "sum" and is_integer(output):  # Many large terms would saturate.
        any_size = partial(fills.spread, low=0, high=7)
        default += _probing(lines, 1, PROBE_HINT, any_size, 0)[:1]
    if algorithm == "mean" and (is_integer(output) or is_integer(source)):
        default.append(DataSet(own_fills={"src": partial(_with_own_means, lines, source)}))
    if is_norm and eps > 0 and source in ("f32", "bf16"):
        size = 2.0 ** np.clip(round(np.log2(eps / lines.length) / p), -30, 30)
        default.append(DataSet(own_fills={"src": fills.scaled(size)}, hint=_EPS_HINT))
    return DataSets(default)


def _for_extremes(sign: int, lines: ReducedLines, source: str) -> list[DataSet]:
    sets = [DataSet()]
    if sign < 0 or is_signed(source):
        one_sign = {"src": fills.scaled(2**12, signed=False)}
        positive = DataSet(own_fills=one_sign, hint=_ONE_SIGN_HINT)
        sets.append(positive if sign < 0 else positive.changed("src", named_fills.negative))
    return sets + _probing(lines, 1, _PEAK_HINT, _ones, 1 - sign)


def _for_products(lines: ReducedLines, source: str) -> list[DataSet]:
    """A long product of dense data would overflow, so most factors are 1."""
    if is_integer(source):
        factors = fills.whole(3, is_signed(source))
        return _probing(lines, _INTEGER_FACTORS, PROBE_HINT, factors, 1)
    far_from_one = _probing(lines, 2, PROBE_HINT, partial(fills.spread, low=-8, high=8), 1)
    return _probing(lines, _FACTORS, PROBE_HINT, fills.dense, 1) + far_from_one[:1]


def _probing(
    lines: ReducedLines, live: int, hint: str, values: fills.Fill, others: int, exact: bool = False
) -> list[DataSet]:
    def fill(places: Probes, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        given = values(rng, (places.lines, places.live))
        return lines.as_tensor(places.placed(given, others).astype(given.dtype))

    return [
        DataSet(own_fills={"src": partial(fill, each)}, exact=exact, hint=hint)
        for each in probes(lines.number, lines.length, live)
    ]


def _with_own_means(
    lines: ReducedLines, source: str, rng: np.random.Generator, shape: tuple[int, ...]
) -> Array:
    """A mean of dense data is nearly zero."""
    means = rng.integers(16, 100, (lines.number, 1), np.int16)
    values = lines.as_tensor(means + fills.whole(12)(rng, (lines.number, lines.length)))
    return values if is_integer(source) else np.asarray(values * np.float32(1.01))


def _ones(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return np.ones(shape, np.int8)
