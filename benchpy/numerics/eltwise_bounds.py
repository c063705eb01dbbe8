"""How far an f32 function value may be off.

A kernel may evaluate the textbook formula as it is written, with exp, log, tanh and erf good to
four units in the last place. The tables give the resulting error in units of u, from the argument
x, the exact result y, alpha and beta. Where the formula subtracts, as in exp(x) - 1 or 1 + erf(x),
the error is relative to the terms, not to the result.
"""

from collections.abc import Callable

import numpy as np

from benchpy.numerics.bounds import SMALLEST_NORMAL, UNIT_ROUNDOFF, flushable
from benchpy.numerics.expectation import Expectation
from benchpy.reference import eltwise as reference
from benchpy.tensors.dtypes import Array

Error = Callable[[Array, Array, float, float], Array | float]

# The error allowed in one call of exp, log, tanh or erf, in units of u. Four units in the last
# place are up to 8 u, and another 8 u cover the arithmetic around the call.
CALL = 16
_LARGEST = float(np.finfo(np.float32).max)
# The functions that multiply x by a factor which may be zero.
_PRODUCTS = ("relu", "linear", "pow", "swish", "mish", "gelu_erf", "gelu_tanh", "hardswish")


def forward(algorithm: str, src: Array, alpha: float, beta: float) -> Expectation:
    name = algorithm.removesuffix("_dst")
    values = reference.forward(name, src, alpha, beta)
    found = _bounded("dst", values, _with_flush(_FORWARD[name], src, values, alpha, beta))
    is_product = name in _PRODUCTS or (name == "hardsigmoid" and not alpha)
    return _with_overflows(found, src, name, beta, is_product)


def backward(
    algorithm: str, data: Array, diff_dst: Array, alpha: float, beta: float
) -> Expectation:
    slopes = reference.derivative(algorithm, data, alpha, beta)
    bound = _with_flush(_BACKWARD[algorithm], data, slopes, alpha, beta) * np.abs(diff_dst)
    values = slopes * diff_dst
    found = _bounded("diff_src", values, bound + UNIT_ROUNDOFF * np.abs(values) + SMALLEST_NORMAL)
    found = _with_overflows(found, data, algorithm, beta - 1, algorithm in _PRODUCTS)
    # Allow any result at a NaN, where libraries disagree on the slope, and where the slope may
    # overflow f32 before diff_dst scales it back down.
    return found.open_at(np.isnan(data) | (np.isfinite(slopes) & (np.abs(slopes) > _LARGEST / 4)))


def _with_overflows(
    found: Expectation, x: Array, name: str, exponent: float, is_product: bool
) -> Expectation:
    """Allow non-finite results where the formula has 0 * inf, or a power that overflows f32."""
    may_be_non_finite = np.isinf(x) & np.isfinite(found.values) if is_product else False
    if name == "pow":
        may_be_non_finite |= np.float_power(np.abs(x), exponent) > _LARGEST
    return found._replace(may_be_non_finite=may_be_non_finite)


def _with_flush(error: Error, x: Array, y: Array, alpha: float, beta: float) -> Array:
    """Return the absolute bound. Unless the result is exact, it includes flushing to zero.

    An exponential may be flushed, and then multiplied by alpha * x.
    """
    units = error(x.astype(np.float64), y, alpha, beta)
    flushed = (4 + np.minimum(np.abs(x), 128.0)) * max(1, abs(alpha)) * SMALLEST_NORMAL
    return np.where(units, units * UNIT_ROUNDOFF + flushed, 0)


def _bounded(output: str, values: Array, bound: Array) -> Expectation:
    """Build the expectation. A value that overflows f32 is expected as an infinity."""
    rounded = values.astype(np.float32)
    if not np.isfinite(bound.sum() + rounded.sum()):
        values = np.where(np.isinf(rounded), rounded, values)
        # At an infinite argument the answer is a limit, which is 0, 1 or a parameter.
        bound = np.where(np.isfinite(bound), bound, UNIT_ROUNDOFF * np.abs(values))
    return Expectation(output, values, flushable(values, bound))


def _exponential(y: Array, z: Array) -> Array:
    """The error of y, which is proportional to exp(z). Two roundings of z add 2 |z| to it."""
    return np.asarray(np.abs(y) * (CALL + 2 * np.abs(z)))


def _logistic(y: Array, z: Array) -> Array:
    return _exponential(y, np.minimum(z, 0))


def _power(x: Array, y: Array, a: float, b: float) -> Array:
    return _exponential(y, (abs(b) + 1) * np.log(np.abs(x) + (x == 0)))


def _line(x: Array, a: float, b: float) -> Array:
    return np.asarray(2 * (np.abs(a * x) + abs(b)))


def _ramp(x: Array, a: float, b: float) -> Array:
    """The error of a * x + b clipped to [0, 1]. It is zero where clipping is certain."""
    error = _line(x, a, b)
    return np.where(np.abs(a * x + b - 0.5) <= 0.5 + error * UNIT_ROUNDOFF, error, 0)


def _jump(x: Array, a: float, b: float, height: Array | float) -> Array:
    """A rounded a * x + b may fall on the wrong side of 0 or 1, where the slope jumps."""
    distance = np.minimum(np.abs(a * x + b), np.abs(a * x + b - 1))
    in_doubt = (distance > 0) & (distance <= _line(x, a, b) * UNIT_ROUNDOFF + SMALLEST_NORMAL)
    return np.where(in_doubt, height / UNIT_ROUNDOFF, 0)


def _exact(x: Array, y: Array, a: float, b: float) -> float:
    return 0


def _quotient(x: Array, y: Array, a: float, b: float) -> Array:
    """A division or a square root may be an estimate and a Newton step."""
    return np.asarray(4 * np.abs(y))


def _tail(x: Array, y: Array, a: float, b: float) -> Array:
    """The error of a slope made of a smooth 0-to-1 step plus x * (1 - t^2), with t near 1."""
    return np.asarray(CALL * (1 + np.minimum(np.abs(x), 16)))


_FORWARD: dict[str, Error] = {
    "relu": lambda x, y, a, b: np.abs(y) * (x < 0),
    "elu": lambda x, y, a, b: CALL * abs(a) * (x < 0),
    "tanh": lambda x, y, a, b: CALL * np.abs(y),
    "logistic": lambda x, y, a, b: _logistic(y, x),
    "exp": lambda x, y, a, b: _exponential(y, x),
    "sqrt": _quotient,
    "clip": _exact,
    "clip_v2": _exact,
    "abs": _exact,
    "square": lambda x, y, a, b: y,
    "linear": lambda x, y, a, b: _line(x, a, b),
    "log": lambda x, y, a, b: CALL * np.abs(y),
    "pow": _power,
    "soft_relu": lambda x, y, a, b: CALL * (np.abs(y) + 1 / np.abs(a)),
    "swish": lambda x, y, a, b: _logistic(y, a * x),
    "mish": lambda x, y, a, b: CALL * np.abs(np.maximum(x, -16)),
    "gelu_erf": lambda x, y, a, b: CALL * np.abs(np.maximum(x, -16)),
    "gelu_tanh": lambda x, y, a, b: CALL * np.abs(np.maximum(x, -16)),
    "hardsigmoid": lambda x, y, a, b: _ramp(x, a, b),
    # The usual form, x * relu6(x + 3) / 6, rounds the product and then the quotient.
    "hardswish": lambda x, y, a, b: _ramp(x, a, b) * np.abs(x) + 2 * np.abs(y),
    "round": _exact,
}

# The error of the derivative y. For a name that ends in _dst, x is the forward pass's output.
_BACKWARD: dict[str, Error] = {
    **dict.fromkeys(("relu", "clip", "clip_v2", "abs", "square", "linear"), _exact),
    **dict.fromkeys(("relu_dst", "clip_v2_dst", "exp_dst"), _exact),
    **dict.fromkeys(("sqrt", "sqrt_dst", "log"), _quotient),
    **dict.fromkeys(("mish", "gelu_erf", "gelu_tanh"), _tail),
    "elu": lambda x, y, a, b: _exponential(y, x) * (x <= 0),
    "tanh": lambda x, y, a, b: CALL,
    "logistic": lambda x, y, a, b: _logistic(reference.logistic(x), x),
    "exp": lambda x, y, a, b: _exponential(y, x),
    "pow": _power,
    "soft_relu": lambda x, y, a, b: _logistic(y, a * x),
    "swish": lambda x, y, a, b: _logistic(reference.logistic(a * x), a * x) * (1 + np.abs(a * x)),
    "hardsigmoid": lambda x, y, a, b: _jump(x, a, b, abs(a)),
    "hardswish": lambda x, y, a, b: 2 * _ramp(x, a, b) + _jump(x, a, b, np.abs(a * x) + 1),
    "elu_dst": lambda x, y, a, b: np.abs(y),
    "tanh_dst": lambda x, y, a, b: 2 * (1 + x * x),
    "logistic_dst": lambda x, y, a, b: 2 * (np.abs(x) + x * x),
}
