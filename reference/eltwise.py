"""Element-wise functions and their derivatives. NaN gives NaN, and an infinity gives the limit.

The formulas are arranged to stay precise for large |x|. `a` and `b` are alpha and beta.
"""

from collections.abc import Callable
from math import pi, sqrt

import numpy as np

from .window import Array, Float64Array

Function = Callable[[Array, float, float], Array]

_GELU_SLOPE, _GELU_CUBIC = sqrt(2 / pi), 0.044715


def forward(algorithm: str, src: Array, alpha: float = 0, beta: float = 0) -> Float64Array:
    return _apply(_FUNCTIONS[algorithm.removesuffix("_dst")], src, alpha, beta)


def derivative(algorithm: str, data: Array, alpha: float = 0, beta: float = 0) -> Float64Array:
    """`data` is dst if the algorithm's name ends in _dst, and src otherwise."""
    return _apply(_DERIVATIVES[algorithm], data, alpha, beta)


def backward(
    algorithm: str, data: Array, diff_dst: Array, alpha: float = 0, beta: float = 0
) -> Float64Array:
    return np.asarray(diff_dst * derivative(algorithm, data, alpha, beta))


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _apply(function: Function, data: Array, alpha: float, beta: float) -> Float64Array:
    x = np.asarray(data, np.float64)
    with np.errstate(all="ignore"):
        return np.where(np.isnan(x), x, function(x, alpha, beta))


def _times(factor: Array | float, x: Array) -> Array:
    """Return factor * x, but 0 wherever the factor is 0, even if x is infinite."""
    return np.where(np.equal(factor, 0), 0, factor * x)


def _normal_cdf(x: Array) -> Array:
    from scipy.special import ndtr  # Slow to import.

    return np.asarray(ndtr(x))


def _soft_relu(x: Array, a: float, b: float) -> Array:
    return np.asarray(np.logaddexp(0, _times(a, x)) / np.float64(a))


def _swish_derivative(z: Array, x_dz: Array) -> Array:
    """The derivative of x * logistic(z) with respect to x, given z and x * dz/dx."""
    return np.asarray(logistic(z) + _times(logistic(z) * logistic(-z), x_dz))


def _gelu_argument(x: Array, cubic: float = _GELU_CUBIC) -> Array:
    """Return 2t, where t is the argument of GELU's tanh: (1 + tanh(t)) / 2 = logistic(2t)."""
    return np.asarray(2 * _GELU_SLOPE * x * (1 + cubic * x * x))


def _mish_derivative(x: Array, a: float, b: float) -> Array:
    soft = np.logaddexp(0, x)
    return np.asarray(np.tanh(soft) + _times(logistic(x) / np.cosh(soft) ** 2, x))


def _between(x: Array, low: float, high: float) -> Array:
    return np.asarray((low < x) & (x < high), np.float64)


def _line(x: Array, a: float, b: float) -> Array:
    return _times(a, x) + b


_FUNCTIONS: dict[str, Function] = {
    "relu": lambda x, a, b: np.where(x > 0, x, _times(a, x)),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "tanh": lambda x, a, b: np.tanh(x),
    "logistic": lambda x, a, b: logistic(x),
    "exp": lambda x, a, b: np.exp(x),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "abs": lambda x, a, b: np.abs(x),
    "square": lambda x, a, b: x * x,
    "linear": _line,
    "log": lambda x, a, b: np.log(x),
    "pow": lambda x, a, b: _times(a, np.float_power(x, b)),
    "soft_relu": _soft_relu,
    "swish": lambda x, a, b: _times(logistic(_times(a, x)), x),
    "mish": lambda x, a, b: _times(np.tanh(np.logaddexp(0, x)), x),
    "gelu_erf": lambda x, a, b: _times(_normal_cdf(x), x),
    "gelu_tanh": lambda x, a, b: _times(logistic(_gelu_argument(x)), x),
    "hardsigmoid": lambda x, a, b: np.clip(_line(x, a, b), 0, 1),
    "hardswish": lambda x, a, b: _times(np.clip(_line(x, a, b), 0, 1), x),
    "round": lambda x, a, b: np.rint(x),
}

_DERIVATIVES: dict[str, Function] = {
    "relu": lambda x, a, b: np.where(x > 0, 1, a),
    "elu": lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
    "tanh": lambda x, a, b: 1 / np.cosh(x) ** 2,
    "logistic": lambda x, a, b: logistic(x) * logistic(-x),
    "exp": lambda x, a, b: np.exp(x),
    "sqrt": lambda x, a, b: 0.5 / np.sqrt(x),
    "clip": lambda x, a, b: np.where((a < x) & (x <= b), 1, 0),
    "clip_v2": _between,
    "abs": lambda x, a, b: np.sign(x),
    "square": lambda x, a, b: 2 * x,
    "linear": lambda x, a, b: np.full_like(x, a),
    "log": lambda x, a, b: 1 / x,
    "pow": lambda x, a, b: _times(a * b, np.float_power(x, b - 1)),
    "soft_relu": lambda x, a, b: logistic(_times(a, x)),
    "swish": lambda x, a, b: _swish_derivative(_times(a, x), _times(a, x)),
    "mish": _mish_derivative,
    "gelu_erf": lambda x, a, b: _normal_cdf(x) + _times(np.exp(-x * x / 2) / sqrt(2 * pi), x),
    "gelu_tanh": lambda x, a, b: _swish_derivative(
        _gelu_argument(x), _gelu_argument(x, 3 * _GELU_CUBIC)
    ),
    "hardsigmoid": lambda x, a, b: a * _between(_line(x, a, b), 0, 1),
    "hardswish": lambda x, a, b: np.where(
        _between(_line(x, a, b), 0, 1), _line(x, 2 * a, b), _line(x, a, b) >= 1
    ),
    "relu_dst": lambda y, a, b: np.where(y > 0, 1, a),
    "elu_dst": lambda y, a, b: np.where(y > 0, 1, y + a),
    "tanh_dst": lambda y, a, b: 1 - y * y,
    "logistic_dst": lambda y, a, b: y * (1 - y),
    "exp_dst": lambda y, a, b: y,
    "sqrt_dst": lambda y, a, b: 0.5 / y,
    "clip_v2_dst": _between,
}
