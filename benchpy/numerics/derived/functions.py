"""The own error of each function of one element, or of one element of each operand.

An entry takes the float64 result y and its operands, and returns the variance of that error. It
leaves room for the forms that kernels really use. exp, log, tanh and erf may be good to only
4 ulp, which with the arithmetic around them makes a bound of 16 u, or a deviation of 2 u.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from benchpy.numerics.bounds import UNIT_ROUNDOFF
from benchpy.numerics.derived.estimate import Origin
from benchpy.numerics.derived.noise import ROUNDING
from benchpy.tensors.dtypes import Array

_CALL = (2 * UNIT_ROUNDOFF) ** 2
EXP, SUM, SUM_OF_EXP = "exp", "sum", "sum of exp"
_ONE_PLUS_EXP, _LOG_SUM_EXP = "1 + exp", "log of a sum of exp"


class Curve(Enum):
    """What a function may do to an error that a few runs could miss. See `rare_events`."""

    # Nothing.
    GENTLE = auto()
    # It bends within about 1, as exp and tanh do.
    SMOOTH = auto()
    # It bends at any scale, as a maximum does, or a square at 0.
    KINKED = auto()
    STEPPED = auto()
    # It steps where the difference of its operands is 0.
    COMPARISON = auto()


class Function(NamedTuple):
    # None if the result is one of the operands or a whole number, which no type has to round.
    variance: Callable[..., Any] | None
    curve: Curve = Curve.SMOOTH
    # The operand at whose zero the result may be infinite.
    pole: int | None = None


def _addition(y: Array, a: Array, b: Array) -> Any:
    """The rounding is relative to the operands, not to the result.

    That allows for another grouping of a sum, and for (x - mean) * r computed as x * r - mean * r.
    """
    return ROUNDING * (np.square(a) + np.square(b))


def _roundings(count: int) -> Callable[..., Any]:
    return lambda y, *_: count * ROUNDING * np.square(y)


def _wave(y: Array, x: Array) -> Any:
    """Taking a multiple of pi off the argument rounds at its size."""
    return _CALL + ROUNDING * np.square(x)


def _relative(y: Array, *_: Array) -> Any:
    return _CALL * np.square(y)


def _absolute(y: Array, *_: Array) -> Any:
    """For a function that is often computed through 1 + z, as tanh and erf are."""
    return _CALL * (1 + np.square(y))


def _exponential(y: Array, x: Array) -> Any:
    """Rounding x * log2(e) adds an error that grows with x."""
    relative = np.minimum(np.square(x), 128**2)
    relative *= ROUNDING
    relative += _CALL
    return np.square(y) * relative


def _logarithm(y: Array, *_: Array) -> Any:
    """Near 1, a GPU's log has an absolute error of 6 u."""
    return _CALL * (np.square(y) + 1 / 4)


def _logistic(y: Array, x: Array) -> Any:
    """It may be computed from exp, or as (1 + tanh(x / 2)) / 2."""
    return _exponential(y, np.minimum(x, 0)) + _CALL / 4


def _power(y: Array, base: Array, exponent: Array) -> Any:
    found = _exponential(y, exponent * np.log(np.abs(base) + (base == 0)))
    return found * ((base != 2) | (exponent != np.trunc(exponent)))


def _each(names: str, function: Function) -> dict[str, Function]:
    return dict.fromkeys(names.split(), function)


# By numpy's and scipy's names. A division or a root may be an estimate and a Newton step. Base 2
# is exact on powers of two, which is how block formats choose their scales.
FUNCTIONS: dict[str, Function] = {
    **_each("add subtract", Function(_addition, Curve.GENTLE)),
    "multiply": Function(_roundings(1), Curve.GENTLE),
    "divide": Function(_roundings(3), Curve.GENTLE, pole=1),
    "square": Function(_roundings(1), Curve.KINKED),
    "reciprocal": Function(_roundings(2), Curve.GENTLE, pole=0),
    "sqrt": Function(_roundings(2), Curve.GENTLE),
    "rsqrt": Function(_relative, Curve.GENTLE, pole=0),
    "power": Function(_power, Curve.KINKED),
    "exp": Function(_exponential),
    "exp2": Function(lambda y, x: _exponential(y, x) * (x != np.trunc(x))),
    "expm1": Function(lambda y, x: _exponential(y + 1, x) + _relative(y)),
    **_each("log log10", Function(_logarithm, Curve.GENTLE, pole=0)),
    "log2": Function(lambda y, x: _logarithm(y) * (y != np.trunc(y)), Curve.GENTLE, pole=0),
    "log1p": Function(_logarithm),
    "expit": Function(_logistic),
    **_each("sin cos", Function(_wave)),
    "tan": Function(lambda y, x: np.square(1 + y * y) * _wave(y, x)),
    **_each("sinh cosh", Function(lambda y, x: _exponential(np.cosh(x), x))),
    **_each("cbrt hypot", Function(_relative, Curve.GENTLE)),
    **_each("tanh erf erfc ndtr erfinv logit log_expit gammaln logaddexp", Function(_absolute)),
    **_each("arcsin arccos arctan arcsinh arccosh arctanh", Function(_absolute)),
    "arctan2": Function(_absolute, Curve.STEPPED),
    **_each("maximum minimum fmax fmin", Function(None, Curve.KINKED)),
    **_each(
        "negative positive absolute fabs where isnan isinf isfinite", Function(None, Curve.GENTLE)
    ),
    **_each(
        "floor ceil trunc rint sign signbit heaviside copysign floor_divide frexp invert "
        "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor "
        "left_shift right_shift",
        Function(None, Curve.STEPPED),
    ),
    **_each("remainder fmod", Function(_roundings(1), Curve.STEPPED)),
    **_each(
        "less less_equal greater greater_equal equal not_equal", Function(None, Curve.COMPARISON)
    ),
}
# For a function without an entry, whose operands are perturbed as well. Libraries compute special
# functions by series and recurrences, which are good to some tens of ulp.
UNKNOWN = Function(lambda y, *_: 16 * _relative(y), Curve.KINKED)


def in_context(name: str, origins: list[Origin], adds_one: bool) -> tuple[Function, Origin]:
    """A function with room for forms that span several operations, and its result's origin.

    What is added to a sum, such as a bias, may instead be the value that the sum starts from.
    1 / (1 + exp(z)) may be (1 + tanh(-z / 2)) / 2. A log of a sum of exp, to which the maximum is
    added back, may be a chain of logaddexp, whose every step rounds at the size of the result.
    """
    function, first, last = FUNCTIONS.get(name, UNKNOWN), origins[0], origins[-1]
    kinds = first.kind, last.kind

    def with_more(variance: Callable[..., Any]) -> Function:
        own = function.variance
        assert own
        return function._replace(variance=lambda *given: own(*given) + variance(*given))

    if name == "add" and _LOG_SUM_EXP in kinds:
        return with_more(_roundings(first.terms + last.terms)), Origin()
    if name in ("add", "subtract"):
        if EXP in kinds and adds_one:
            return function, Origin(_ONE_PLUS_EXP)
        m, n = (each.terms if each.kind in (SUM, SUM_OF_EXP) else 0 for each in (first, last))
        if m or n:
            chains = with_more(lambda y, a, b: ROUNDING * (n * np.square(a) + m * np.square(b)))
            return chains, Origin(SUM, m + n)
    if name in ("reciprocal", "divide") and last.kind == _ONE_PLUS_EXP:
        return with_more(lambda y, *x: _CALL / 4 * np.square(x[0] if x[1:] else 1)), Origin()
    if name == "log" and first.kind == SUM_OF_EXP:
        return with_more(_roundings(first.terms)), Origin(_LOG_SUM_EXP, first.terms)
    return function, Origin(EXP if name in ("exp", "exp2") else "")
