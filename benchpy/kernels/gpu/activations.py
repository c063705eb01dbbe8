"""The element-wise functions, and their derivatives. A and B are alpha and beta.

NaN gives NaN, and an infinity gives the limit. NAME_dst_slope takes the function's output.
"""

import triton
import triton.language as tl

from benchpy.kernels.gpu.tiles import INFINITY

GELU_CUBIC = tl.constexpr(0.044715)
# Beyond this, a logistic function is 0 or 1 in f32, and its slope is 0.
SATURATED = tl.constexpr(128.0)


@triton.jit
def _clamp(x: tl.tensor, LOW: tl.constexpr, HIGH: tl.constexpr) -> tl.tensor:
    return tl.minimum(tl.maximum(x, LOW, tl.PropagateNan.ALL), HIGH, tl.PropagateNan.ALL)


@triton.jit
def _or_nan(x: tl.tensor, result: tl.tensor) -> tl.tensor:
    return tl.where(x == x, result, x)


@triton.jit
def _times(FACTOR: tl.constexpr, x: tl.tensor) -> tl.tensor:
    """A factor of 0 gives 0 even for an infinite x."""
    return _or_nan(x, 0.0) if FACTOR == 0 else FACTOR * x


@triton.jit
def _gated(gate: tl.tensor, x: tl.tensor) -> tl.tensor:
    return tl.where(gate == 0, 0.0, gate * x)


@triton.jit
def _logistic(z: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The logistic function and its slope. Both keep their precision in the tails."""
    small = tl.exp(-tl.abs(z))
    upper = 1 / (1 + small)
    return tl.where(z > 0, upper, small * upper), small * upper * upper


@triton.jit
def _gelu_argument(x: tl.tensor, CUBIC: tl.constexpr) -> tl.tensor:
    """Twice the argument t of gelu's tanh, because (1 + tanh(t)) / 2 is logistic(2 t)."""
    return 1.5957691216 * x * (1 + CUBIC * x * x)


@triton.jit
def _normal_cdf(x: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tl.erf(x * 0.7071067812)


@triton.jit
def _power(x: tl.tensor, EXPONENT: tl.constexpr) -> tl.tensor:
    if EXPONENT == 0:
        result = _or_nan(x, 1.0)
    elif EXPONENT == 1:
        result = x
    elif EXPONENT == 2:
        result = x * x
    else:
        # In f32, the logarithm's error would grow with the exponent.
        result = tl.exp2(tl.log2(tl.abs(x).to(tl.float64)) * EXPONENT).to(tl.float32)
        if EXPONENT % 2 == 1:
            result = tl.where(x.to(tl.int32, bitcast=True) < 0, -result, result)
        elif EXPONENT % 1 != 0:
            result = tl.where((x < 0) & (x > -INFINITY), INFINITY * 0, result)
    return result


@triton.jit
def relu(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.where(x > 0, x, _times(A, x))


@triton.jit
def relu_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _or_nan(x, tl.where(x > 0, 1.0, A))


@triton.jit
def elu(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.where(x > 0, x, A * (tl.exp(x) - 1))


@triton.jit
def elu_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.where(x > 0, 1.0, A * tl.exp(x))


@triton.jit
def elu_dst_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.where(x > 0, 1.0, x + A)


@triton.jit
def tanh(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    """Near 0, where the exponential would cancel, it is five terms of the continued fraction."""
    square, small, is_near = x * x, tl.exp(-2 * tl.abs(x)), tl.abs(x) < 0.8
    far = tl.where(x < 0, small - 1, 1 - small)
    above = tl.where(is_near, x * (1 + square * (1 / 9 + square * (1 / 945))), far)
    return above / tl.where(is_near, 1 + square * (4 / 9 + square * (1 / 63)), 1 + small)


@triton.jit
def tanh_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return 4 * _logistic(2 * x)[1]


@triton.jit
def tanh_dst_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return (1 - x) * (1 + x)


@triton.jit
def logistic(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _logistic(x)[0]


@triton.jit
def logistic_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _logistic(x)[1]


@triton.jit
def logistic_dst_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return x * (1 - x)


@triton.jit
def exp(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.exp(x)


@triton.jit
def exp_dst_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return x


@triton.jit
def sqrt(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.sqrt_rn(x)


@triton.jit
def sqrt_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.div_rn(0.5, tl.sqrt_rn(x))


@triton.jit
def sqrt_dst_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.div_rn(0.5, x)


@triton.jit
def clip(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _clamp(x, A, B)


@triton.jit
def clip_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _or_nan(x, tl.where((x > A) & (x <= B), 1.0, 0.0))


@triton.jit
def clip_v2_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _or_nan(x, tl.where((x > A) & (x < B), 1.0, 0.0))


@triton.jit
def absolute(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def absolute_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.where(x > 0, 1.0, tl.where(x < 0, -1.0, x))


@triton.jit
def square(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return x * x


@triton.jit
def square_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return 2 * x


@triton.jit
def linear(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _times(A, x) + B


@triton.jit
def linear_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _or_nan(x, A)


@triton.jit
def log(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.log(x)


@triton.jit
def log_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return tl.div_rn(1.0, x)


@triton.jit
def power(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _or_nan(x, 0.0) if A == 0 else A * _power(x, B)


@triton.jit
def power_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return power(x, A * B, B - 1)


@triton.jit
def soft_relu(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    z = _times(A, x)
    return tl.where(z > 0, x, 0.0) + tl.log(1 + tl.exp(-tl.abs(z))) / A


@triton.jit
def soft_relu_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _logistic(_times(A, x))[0]


@triton.jit
def swish(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _gated(_logistic(_times(A, x))[0], x)


@triton.jit
def swish_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    z = _clamp(_times(A, x), -SATURATED, SATURATED)
    gate, slope = _logistic(z)
    return gate + z * slope


@triton.jit
def mish(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    """With e = exp(x) and n = e (e + 2), tanh(ln(1 + e)) is n / (n + 2)."""
    e = tl.exp(_clamp(x, -SATURATED, 20.0))
    n = e * (e + 2)
    return _gated(n / (n + 2), x)


@triton.jit
def mish_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    x = _clamp(x, -SATURATED, 20.0)
    e = tl.exp(x)
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    return (n + 4 * x * e * (e + 1) * inverse) * inverse


@triton.jit
def gelu_erf(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _gated(_normal_cdf(x), x)


@triton.jit
def gelu_erf_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _normal_cdf(x) + _gated(0.3989422804 * tl.exp(-0.5 * x * x), x)


@triton.jit
def gelu_tanh(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _gated(_logistic(_gelu_argument(x, GELU_CUBIC))[0], x)


@triton.jit
def gelu_tanh_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    x = _clamp(x, -SATURATED, SATURATED)
    gate, slope = _logistic(_gelu_argument(x, GELU_CUBIC))
    return gate + _gelu_argument(x, 3 * GELU_CUBIC) * slope


@triton.jit
def hardsigmoid(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _clamp(linear(x, A, B), 0.0, 1.0)


@triton.jit
def hardsigmoid_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return A * clip_v2_slope(linear(x, A, B), 0.0, 1.0)


@triton.jit
def hardswish(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    return _gated(hardsigmoid(x, A, B), x)


@triton.jit
def hardswish_slope(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    line = linear(x, A, B)
    return tl.where(line >= 1, 1.0, tl.where(line <= 0, 0.0, line + _times(A, x)))


@triton.jit
def nearest(x: tl.tensor, A: tl.constexpr, B: tl.constexpr) -> tl.tensor:
    """From 2 ** 23 on, an f32 has no fraction. So adding that much rounds, with ties to even."""
    large = tl.where(x < 0, -8388608.0, 8388608.0)
    return tl.where(tl.abs(x) < 8388608.0, x + large - large, x)


# By the name of the algorithm: the function, and the slope that the backward pass takes.
ALGORITHMS = {
    "relu": (relu, relu_slope),
    "elu": (elu, elu_slope),
    "tanh": (tanh, tanh_slope),
    "logistic": (logistic, logistic_slope),
    "exp": (exp, exp),
    "sqrt": (sqrt, sqrt_slope),
    "clip": (clip, clip_slope),
    "clip_v2": (clip, clip_v2_slope),
    "abs": (absolute, absolute_slope),
    "square": (square, square_slope),
    "linear": (linear, linear_slope),
    "log": (log, log_slope),
    "pow": (power, power_slope),
    "soft_relu": (soft_relu, soft_relu_slope),
    "swish": (swish, swish_slope),
    "mish": (mish, mish_slope),
    "gelu_erf": (gelu_erf, gelu_erf_slope),
    "gelu_tanh": (gelu_tanh, gelu_tanh_slope),
    "hardsigmoid": (hardsigmoid, hardsigmoid_slope),
    "hardswish": (hardswish, hardswish_slope),
    "round": (nearest, None),
    "relu_dst": (relu, relu_slope),
    "elu_dst": (elu, elu_dst_slope),
    "tanh_dst": (tanh, tanh_dst_slope),
    "logistic_dst": (logistic, logistic_dst_slope),
    "exp_dst": (exp, exp_dst_slope),
    "sqrt_dst": (sqrt, sqrt_dst_slope),
    "clip_v2_dst": (clip, clip_v2_slope),
}
