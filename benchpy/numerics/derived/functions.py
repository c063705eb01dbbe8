"""The error of each function of one element, or of one element of each operand.

An error has two parts: what the function makes of its operands' errors, and its own roundings.
Each entry here takes the float64 result y and its operands, and returns the variance of both.

The own errors leave room for the forms that kernels really use. exp, log, tanh and erf may be good
to only 4 ulp, which with the arithmetic around them makes a bound of 16 u, or a deviation of 2 u.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from benchpy.numerics.bounds import UNIT_ROUNDOFF
from benchpy.numerics.derived.estimate import DEVIATIONS, DOUBT, FLUSH, ROUNDING, Estimate
from benchpy.tensors.dtypes import Array

Variance = Callable[..., Any]

# Below this variance, the slope at a point is within a few percent of that across its bound.
_SMALL = 1e-5
_CALL = (2 * UNIT_ROUNDOFF) ** 2


class Function(NamedTuple):
    variance: Variance
    # False if the result is one of the operands or a whole number, which no type has to round.
    rounds: bool = True


def _addition(y: Array, a: Estimate, b: Estimate) -> Any:
    """The rounding is relative to the operands, not to the result.

    That allows for another grouping of a sum, and for (x - mean) * r computed as x * r - mean * r.
    """
    return _as_term(a) + _as_term(b)


def _as_term(x: Estimate) -> Any:
    variance = np.square(x.values)
    variance *= ROUNDING
    if x.variance is not None:
        variance += x.variance
    return variance


def _product(y: Array, a: Estimate, b: Estimate) -> Any:
    """The product of the two errors counts only where both factors are near 0."""
    a, b = (a, b) if a.values.size >= b.values.size else (b, a)
    variance = np.square(a.values) * _as_term(b)
    variance += FLUSH
    if a.variance is not None:
        reach = np.square(b.values)
        if b.variance is not None:
            reach += DEVIATIONS**2 * b.variance
        variance += a.variance * reach
    return variance


def _division(y: Array, a: Estimate, b: Estimate) -> Any:
    """A product with the reciprocal. The first form is the same, for a divisor far from 0."""
    inverse = 1 / b.values
    squares = np.square(inverse)
    relative = b.whole_variance * squares
    if not relative.max(initial=0) < _SMALL:
        return _product(y, a, Estimate(inverse, FUNCTIONS["reciprocal"].variance(inverse, b)))
    relative += 3 * ROUNDING
    variance = np.square(y)
    variance *= relative
    variance += FLUSH
    return variance if a.variance is None else variance + a.variance * squares


def _square(y: Array, x: Estimate) -> Any:
    own = ROUNDING * np.square(y) + FLUSH
    return own if x.variance is None else own + x.variance * (4 * y + DEVIATIONS**2 * x.variance)


def _unchanged(y: Array, x: Estimate, *_: Estimate) -> Any:
    return x.whole_variance


def _selection(y: Array, condition: Estimate, a: Estimate, b: Estimate) -> Any:
    """Where the condition is in doubt, either side is right."""
    variance = np.where(condition.values, a.whole_variance, b.whole_variance)
    if condition.variance is None:
        return variance
    either = DOUBT * np.square(a.values - b.values) + a.whole_variance + b.whole_variance
    return np.where(condition.variance > 0, either, variance)


def _comparison(y: Array, a: Estimate, b: Estimate) -> Any:
    reach = a.bound + b.bound
    return DOUBT * ((np.abs(a.values - b.values) <= reach) & (reach > 0))


def _equality(y: Array, a: Estimate, b: Estimate) -> Any:
    """Two inexact values with the same 53 bits are one value, as where x equals its maximum."""
    is_same = (a.values == b.values) & (a.bound > 0) & (b.bound > 0)
    return _comparison(y, a, b) * ~is_same


def _logic(y: Array, *operands: Estimate) -> Any:
    """An operand is in doubt if it may be zero and may not be."""
    doubts = [(np.abs(x.values) <= x.bound) & (x.bound > 0) for x in operands]
    return DOUBT * np.logical_or(doubts[0], doubts[-1])


def _across_the_bounds(function: Callable[..., Array], y: Array, *operands: Estimate) -> Any:
    """The change of y while each operand in turn moves to both ends of its bound.

    This needs no derivative, and it sees kinks and steps. An end outside the domain is ignored.
    """
    variance: Any = 0.0
    for place, operand in enumerate(operands):
        if operand.variance is not None:
            arguments, reach, change = [each.values for each in operands], operand.bound, 0.0
            for end in (operand.values - reach, operand.values + reach):
                arguments[place] = end
                change = np.fmax(change, np.abs(function(*arguments) - y))
            variance = variance + np.square(change / DEVIATIONS)
    return variance


def _smooth(
    function: Callable[..., Array],
    own: Callable[..., Any],
    slope: Callable[[Array, Array], Any] | None = None,
    has_pole: bool = False,
) -> Function:
    """`own(y, *x)` is the variance of its roundings, and `slope(y, x)` a quicker way for small
    errors. A function with a pole at 0 may give anything for an argument that may be 0."""

    def variance(y: Array, *operands: Estimate) -> Any:
        x, total = operands[0], own(y, *(each.values for each in operands)) + FLUSH
        if slope and x.variance is not None:
            spread = x.variance / np.square(x.values) if has_pole else x.variance
            if spread.max(initial=0) < _SMALL:
                return total + np.square(slope(y, x.values)) * x.variance
        total = total + _across_the_bounds(function, y, *operands)
        if has_pole and x.variance is not None:
            return np.where((np.abs(x.values) <= x.bound) & (x.variance > 0), np.inf, total)
        return total

    return Function(variance)


def _steps(function: Callable[..., Array], divides: bool = False) -> Function:
    """A function with jumps. Near one, either side is right. `divides` rounds a quotient first."""

    def variance(y: Array, x: Estimate, *others: Estimate) -> Any:
        if divides:
            x = Estimate(x.values, x.whole_variance + ROUNDING * np.square(x.values))
        jumps = DOUBT * DEVIATIONS**2 * _across_the_bounds(function, y, x, *others)
        return jumps + ROUNDING * np.square(y) if divides else jumps

    return Function(variance, rounds=divides)


def _picks(function: Callable[..., Array]) -> Function:
    return Function(partial(_across_the_bounds, function), rounds=False)


def _wave(y: Array, x: Estimate) -> Any:
    """The slope is at most 1. Taking a multiple of pi off the argument rounds at its size."""
    return np.minimum(x.whole_variance, 1) + _CALL + ROUNDING * np.square(x.values)


def _relative(y: Array, *_: Array) -> Any:
    return _CALL * np.square(y)


def _absolute(y: Array, *_: Array) -> Any:
    """For a function that is often computed through 1 + z, as tanh and erf are."""
    return _CALL * (1 + np.square(y))


def _quotient(y: Array, *_: Array) -> Any:
    """A division or a root may be an estimate and a Newton step, good to 4 u."""
    return 2 * ROUNDING * np.square(y)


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
    return _exponential(y, exponent * np.log(np.abs(base) + (base == 0)))


def _erf_slope(_: Array, x: Array) -> Any:
    return 1.13 * np.exp(-np.square(x))


FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("add", "subtract"), Function(_addition)),
    "multiply": Function(_product),
    "divide": Function(_division),
    "square": Function(_square),
    "reciprocal": _smooth(np.reciprocal, _quotient, lambda y, x: y * y, has_pole=True),
    "sqrt": _smooth(np.sqrt, _quotient),
    "rsqrt": _smooth(lambda x: 1 / np.sqrt(x), _relative, lambda y, x: y / x / 2, has_pole=True),
    "power": _smooth(np.float_power, _power),
    "exp": _smooth(np.exp, _exponential, lambda y, x: y),
    "exp2": _smooth(np.exp2, _exponential, lambda y, x: y),
    "expm1": _smooth(np.expm1, lambda y, x: _exponential(y + 1, x) + _relative(y)),
    "log": _smooth(np.log, _logarithm, lambda y, x: 1 / x, has_pole=True),
    "log2": _smooth(np.log2, _logarithm, has_pole=True),
    "log10": _smooth(np.log10, _logarithm, has_pole=True),
    "log1p": _smooth(np.log1p, _logarithm),
    "tanh": _smooth(np.tanh, _absolute, lambda y, x: 1 - y * y),
    "expit": _smooth(special.expit, _logistic, lambda y, x: y * (1 - y)),
    "erf": _smooth(special.erf, _absolute, _erf_slope),
    "erfc": _smooth(special.erfc, _absolute, _erf_slope),
    **dict.fromkeys(("sin", "cos"), Function(_wave)),
    "tan": _smooth(np.tan, lambda y, x: np.square(1 + y * y) * (_CALL + ROUNDING * x * x)),
    **{
        name: _smooth(getattr(np, name), lambda y, x: _exponential(np.cosh(x), x))
        for name in ("sinh", "cosh")
    },
    **{name: _smooth(getattr(np, name), _relative) for name in ("cbrt", "hypot")},
    **{
        name: _smooth(getattr(np, name), _absolute)
        for name in ("arcsin", "arccos", "arctan", "arctan2", "arcsinh", "arccosh", "arctanh")
    },
    "logaddexp": _smooth(np.logaddexp, lambda y, a, b: _absolute(y)),
    **{
        name: _smooth(getattr(special, name), _absolute)
        for name in ("ndtr", "erfinv", "logit", "log_expit", "gammaln")
    },
    **{name: _picks(getattr(np, name)) for name in ("maximum", "minimum", "fmax", "fmin")},
    **dict.fromkeys(("negative", "positive", "absolute", "fabs"), Function(_unchanged, False)),
    **{
        name: _steps(getattr(np, name))
        for name in ("floor", "ceil", "trunc", "rint", "sign", "heaviside", "copysign")
    },
    **{name: _steps(getattr(np, name), True) for name in ("floor_divide", "remainder", "fmod")},
    "where": Function(_selection, rounds=False),
    **dict.fromkeys(
        ("less", "less_equal", "greater", "greater_equal"), Function(_comparison, rounds=False)
    ),
    **dict.fromkeys(("equal", "not_equal"), Function(_equality, rounds=False)),
    **dict.fromkeys(
        (f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")),
        Function(_logic, rounds=False),
    ),
    **dict.fromkeys(("logical_not", "invert", "signbit"), Function(_logic, rounds=False)),
    **dict.fromkeys(("isnan", "isinf", "isfinite"), Function(lambda y, x: 0.0, rounds=False)),
}


def through_logistic(name: str) -> Function:
    """A division by 1 + exp(z), which a kernel may do as a product with (1 + tanh(-z / 2)) / 2."""

    def variance(y: Array, *operands: Estimate) -> Any:
        numerator = np.square(operands[0].values) if name == "divide" else 1
        return FUNCTIONS[name].variance(y, *operands) + _CALL / 4 * numerator

    return Function(variance)


def joining_sums(first_terms: int, second_terms: int) -> Function:
    """The addition of two sums with so many terms. Each may be where the other's chain starts."""

    def variance(y: Array, a: Estimate, b: Estimate) -> Any:
        chains = second_terms * np.square(a.values) + first_terms * np.square(b.values)
        return _addition(y, a, b) + ROUNDING * chains

    return Function(variance)
